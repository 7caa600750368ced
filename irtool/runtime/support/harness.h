// What the process that runs emitted code offers to that code.
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Calls the emitted function. irtool writes it for each one.
int irtool_call(void** arguments);

// Returns poisoned memory, aligned to 16 bytes, that ends in a fault when it is overrun.
void* irtool_allocate(size_t bytes);
void irtool_release(void* memory);

// Ends the process with a diagnostic's code and message.
__attribute__((noreturn)) void irtool_fail(const char* code, const char* message);

// The byte that stands for an unwritten value.
extern int irtool_poison;

// The emulator's place, for a report: the launch from 1, then the thread and the block along x, y and z.
extern volatile unsigned irtool_place[7];

#ifdef __cplusplus
}
#endif
