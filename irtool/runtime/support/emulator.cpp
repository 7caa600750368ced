// Runs a kernel's blocks one at a time, and each thread as a fiber that goes on until it must wait.
//
// Threads are never in step, and every other block takes them from the last to the first, so that a missing barrier
// tends to show as a wrong value.
#undef _FORTIFY_SOURCE  // which takes a jump to another stack for an attack
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" {
thread_local __align__(32) unsigned char dynamic_shared[256 * 1024];
}

namespace __emulator {
namespace {

constexpr int WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 1 << 20, GUARD_BYTES = 1 << 16;

enum class State { ready, at_warp, at_barrier, at_named, at_phase, ended };

struct Thread {
  jmp_buf resume;
  bool has_stack;
  dim3 index;
  State state;
  int line;  // or a named barrier's number, or the parity that it waits on
  int expected;
  const Phase* phase;
  const char* instruction;
  unsigned mask;
  int source;
  Combine combine;
  uint64_t given, taken;
};

Thread threads[MAX_THREADS];
int count, current;
unsigned launches;
jmp_buf scheduler;
void (*run_kernel)(void*);
void* kernel;

void show(volatile unsigned* place, dim3 index) { place[0] = index.x, place[1] = index.y, place[2] = index.z; }

void enter(int number) {
  current = number;
  show(irtool_place + 1, threadIdx = threads[number].index);
}

// Unlike swapcontext, _setjmp makes no system call.
void wait(State state) {
  threads[current].state = state;
  if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}

void drop_copies();

void fiber() {
  for (;;) {
    run_kernel(kernel);
    drop_copies();
    wait(State::ended);
  }
}

void start_fiber() {
  char* const stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (stack == MAP_FAILED) irtool_fail("limit", "runs out of memory");
  mprotect(stack, GUARD_BYTES, PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES - current % 64 * 64 * 17;  // so that the stacks do not share cache sets
  makecontext(&context, fiber, 0);
  threads[current].has_stack = true;
  setcontext(&context);
}

void resume(int number) {
  enter(number);
  if (_setjmp(scheduler)) return;
  if (!threads[current].has_stack) start_fiber();
  _longjmp(threads[current].resume, 1);
}

// Lets the lanes of one mask go on, if they have all come. CUDA ignores lanes that have ended.
bool complete(Thread* warp, int lanes, const Thread& caller) {
  const Combine combine = caller.combine;
  unsigned present = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    const Thread& other = warp[lane];
    if (!(caller.mask >> lane & 1) || other.state == State::ended) continue;
    if (other.state != State::at_warp || other.mask != caller.mask) return false;
    if (other.instruction != caller.instruction && strcmp(other.instruction, caller.instruction)) return false;
    present |= 1u << lane;
  }
  uint32_t total = warp[__builtin_ctz(present)].given;
  for (unsigned rest = present & (present - 1); combine && rest; rest &= rest - 1) {
    total = combine(total, warp[__builtin_ctz(rest)].given);
  }
  const uint64_t poison = 0x0101010101010101ULL * irtool_poison;
  for (unsigned rest = present; rest; rest &= rest - 1) {
    Thread& each = warp[__builtin_ctz(rest)];
    each.taken = combine ? total : present >> each.source & 1 ? warp[each.source].given : poison;
    each.state = State::ready;
  }
  return true;
}

// Runs a warp until each of its lanes has ended or waits for other warps.
void run_warp(int first, bool is_backwards) {
  Thread* const warp = threads + first;
  const int lanes = count - first < WARP ? count - first : WARP;
  for (bool goes_on = true; goes_on;) {
    for (int step = 0; step < lanes; ++step) {
      const int lane = is_backwards ? lanes - 1 - step : step;
      if (warp[lane].state == State::ready) resume(first + lane);
    }
    goes_on = false;
    for (int lane = 0; lane < lanes; ++lane) {
      if (warp[lane].state == State::at_warp) goes_on |= complete(warp, lanes, warp[lane]);
    }
  }
}

// Lets the threads go on whose phase has ended, or whose named barrier is complete.
bool wake() {
  bool is_any = false;
  for (int first = 0; first < count; ++first) {
    Thread& thread = threads[first];
    if (thread.state == State::at_phase && thread.phase->parity != thread.line) thread.state = State::ready, is_any = true;
    if (thread.state != State::at_named) continue;
    const auto is_here = [number = thread.line](Thread& other) { return other.state == State::at_named && other.line == number; };
    int arrived = 0;
    for (int start = 0; start < count; start += WARP) {
      int here = 0, elsewhere = 0;
      for (int at = start; at < count && at < start + WARP; ++at) {
        ++(is_here(threads[at]) ? here : elsewhere);
        elsewhere -= threads[at].state == State::ended;
      }
      arrived += here && !elsewhere ? WARP : 0;
    }
    if (arrived < thread.expected) continue;
    for (int at = first; at < count; ++at) {
      if (is_here(threads[at])) threads[at].state = State::ready;
    }
    is_any = true;
  }
  return is_any;
}

void require_none(State state, const char* code, const char* problem) {
  for (int number = 0; number < count; ++number) {
    if (threads[number].state != state) continue;
    enter(number);
    irtool_fail(code, problem);
  }
}

void run_block(bool is_backwards) {
  const int warps = (count + WARP - 1) / WARP;
  do {
    for (int number = 0; number < count; ++number) threads[number].state = State::ready;
    do {
      for (int step = 0; step < warps; ++step) run_warp(WARP * (is_backwards ? warps - 1 - step : step), is_backwards);
    } while (wake());
    require_none(State::at_phase, "deadlock", "waits for arrivals that never come");
    require_none(State::at_named, "deadlock", "waits for warps that never come");
    require_none(State::at_warp, "bad-shuffle", "waits for lanes that never make the same call");
    for (int number = 1; number < count; ++number) {
      const Thread &first = threads[0], &other = threads[number];
      if (other.state == first.state && (first.state == State::ended || other.line == first.line)) continue;
      enter(first.state == State::ended ? number : 0);
      irtool_fail("divergent-barrier", "waits at a barrier that others do not reach");
    }
  } while (threads[0].state != State::ended);
}

}  // namespace

int lane() { return current % WARP; }

void barrier(int line) {
  threads[current].line = line;
  wait(State::at_barrier);
}

void named_barrier(int number, int count) {
  threads[current].line = number;
  threads[current].expected = count;
  wait(State::at_named);
}

void wait_for(const Phase* barrier, unsigned parity) {
  threads[current].line = parity;
  threads[current].phase = barrier;
  if (barrier->parity == parity) wait(State::at_phase);
}

uint64_t exchange(const char* instruction, unsigned mask, uint64_t value, int source, Combine combine) {
  if (!(mask >> lane() & 1)) irtool_fail("bad-shuffle", "is not in the mask that it gives");
  Thread& thread = threads[current];
  thread.instruction = instruction;
  thread.mask = mask;
  thread.given = value;
  thread.source = source;
  thread.combine = combine;
  wait(State::at_warp);
  return thread.taken;
}

bool launch(dim3 grid, dim3 block, size_t shared, size_t allowed, void (*run)(void*), void* closure) {
  const uint64_t size = uint64_t{block.x} * block.y * block.z;
  if (!size || size > MAX_THREADS || block.z > 64 || shared > allowed || shared > sizeof dynamic_shared) return false;
  if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y >> 16 || grid.z >> 16) return false;
  gridDim = grid, blockDim = block, count = size, run_kernel = run, kernel = closure;
  for (unsigned at = 0; at < size; ++at) {
    threads[at].index = {at % block.x, at / block.x % block.y, at / block.x / block.y};
  }
  irtool_place[0] = ++launches;
  if (shared) memset(dynamic_shared, irtool_poison, sizeof dynamic_shared);
  bool is_backwards = true;
  for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x, is_backwards = !is_backwards) {
        show(irtool_place + 4, blockIdx);
        memset(dynamic_shared, irtool_poison, shared);
        run_block(is_backwards);
      }
    }
  }
  irtool_place[0] = 0;
  for (size_t at = shared; shared && at < sizeof dynamic_shared; ++at) {
    if (dynamic_shared[at] != irtool_poison) irtool_fail("out-of-bounds", "writes past its dynamic shared memory");
  }
  return true;
}

}  // namespace __emulator

#include "instructions.cpp"
