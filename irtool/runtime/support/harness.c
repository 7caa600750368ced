// The process that runs emitted code on a CPU, so that a fault or a hang in it cannot reach irtool.
//
// Standard input holds 64-bit numbers: the time limit in microseconds, the poison byte and the count of arguments;
// then for each its size, whether it may be written, and its bytes. Standard output gets the function's status, then
// the arguments that may be written. A fault is a line on standard error: "irtool", its code, the argument, the
// place and a message.
#define _DEFAULT_SOURCE
#include "harness.h"

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

enum { GUARD = 1 << 24, FENCE = 0xa7, NONE = -1 };

// Memory between two guards that nothing may touch. What is left over of its pages is filled with FENCE.
typedef struct Region {
  unsigned char *pages, *data;
  size_t length, bytes;
  int argument;
  struct Region* next;
} Region;

static Region* regions;
int irtool_poison;
volatile unsigned irtool_place[7];

__attribute__((noreturn)) static void report(const char* code, int argument, const char* message) {
  fprintf(stderr, "\nirtool %s %d", code, argument);
  for (int at = 0; at < 7; ++at) fprintf(stderr, " %u", irtool_place[at]);
  fprintf(stderr, " %s\n", message);
  _exit(1);
}

void irtool_fail(const char* code, const char* message) { report(code, NONE, message); }

void* irtool_allocate(size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE), aligned = (bytes + 15) / 16 * 16;
  const size_t length = (aligned + page - 1) / page * page;
  unsigned char* const all = mmap(NULL, length + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  Region* const region = malloc(sizeof(Region));
  if (all == MAP_FAILED || !region || mprotect(all + GUARD, length, PROT_READ | PROT_WRITE)) {
    irtool_fail("limit", "runs out of memory");
  }
  const Region made = {all + GUARD, all + GUARD + length - aligned, length, bytes, NONE, regions};
  *(regions = region) = made;
  memset(made.pages, FENCE, length - aligned);
  memset(made.data, irtool_poison, bytes);
  memset(made.data + bytes, FENCE, aligned - bytes);
  return made.data;
}

static int is_fence(const unsigned char* from, const unsigned char* to) {
  while (from < to && *from == FENCE) ++from;
  return from == to;
}

void irtool_release(void* memory) {
  Region** link = &regions;
  while ((*link)->data != memory) link = &(*link)->next;
  Region* const region = *link;
  if (!is_fence(region->pages, region->data) || !is_fence(region->data + region->bytes, region->pages + region->length)) {
    report("out-of-bounds", region->argument, "writes outside its memory");
  }
  munmap(region->pages - GUARD, region->length + 2 * GUARD);
  *link = region->next;
  free(region);
}

static void on_signal(int number, siginfo_t* info, void* context) {
  (void)context;
  if (number == SIGALRM) irtool_fail("limit", "");
  if (number == SIGFPE) irtool_fail("uninitialized", "divides an integer by zero");
  if (number == SIGILL || number == SIGTRAP) {  // from the checks that the compiler was asked to add
    irtool_fail("out-of-bounds", "overruns an array, or makes a misaligned access");
  }
  const unsigned char* const address = info->si_addr;
  const Region* region = regions;
  while (region && (address < region->pages - GUARD || address >= region->pages + region->length + GUARD)) {
    region = region->next;
  }
  report("out-of-bounds", region ? region->argument : NONE, "reaches outside its memory");
}

static void catch_faults(void) {
  static char room[1 << 16];  // the fault may be a full stack
  const stack_t stack = {.ss_sp = room, .ss_size = sizeof room};
  sigaltstack(&stack, NULL);
  struct sigaction action;
  memset(&action, 0, sizeof action);
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  const int caught[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGALRM};
  for (size_t at = 0; at < sizeof caught / sizeof *caught; ++at) sigaction(caught[at], &action, NULL);
}

static uint64_t number(void) {
  uint64_t value;
  if (fread(&value, sizeof value, 1, stdin) != 1) abort();
  return value;
}

int main(void) {
  const uint64_t limit = number();
  irtool_poison = (int)number();
  const size_t count = number();
  void** const arguments = calloc(count + 1, sizeof(void*));
  size_t* const written = calloc(count + 1, sizeof(size_t));
  for (size_t at = 0; at < count; ++at) {
    const size_t bytes = number();
    written[at] = number() ? bytes : 0;
    arguments[at] = irtool_allocate(bytes);
    regions->argument = (int)at;
    if (fread(arguments[at], 1, bytes, stdin) != bytes) abort();
  }

  catch_faults();
  const struct itimerval on = {.it_value = {(time_t)(limit / 1000000), (suseconds_t)(limit % 1000000)}};
  const struct itimerval off = {.it_value = {0, 0}};
  setitimer(ITIMER_REAL, &on, NULL);
  const int64_t status = irtool_call(arguments);
  setitimer(ITIMER_REAL, &off, NULL);

  fwrite(&status, sizeof status, 1, stdout);
  for (size_t at = 0; at < count; ++at) {
    fwrite(arguments[at], 1, written[at], stdout);
    irtool_release(arguments[at]);
  }
  free(arguments);
  free(written);
  return fflush(stdout) || ferror(stdout) ? 2 : 0;
}
