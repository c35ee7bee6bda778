// Runs a kernel's threads as fibers, one block at a time. Each thread runs as far as it can before
// the next starts, so that a missing barrier shows in one order or the other. Memory ends at a page
// that cannot be touched, and starts out as NaNs.
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <deque>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "emulator.h"

namespace {
constexpr int MOST_THREADS = 1024, STACK_BYTES = 64 << 10;
enum State { READY, IN_WARP_BARRIER, IN_BARRIER, DONE };

struct Copy {
    float *to;
    float values[4];
    int floats, group;
};

struct Thread {
    jmp_buf context;
    bool exists;
    State state;
    int exchanges, group;
    std::deque<Copy> copies;
    alignas(64) char stack[STACK_BYTES];
} threads[MOST_THREADS];

jmp_buf scheduler;
sigjmp_buf launcher;
const char *fault;
void (*kernel)(void **);
void **arguments;
void *shared;
float exchanges[MOST_THREADS / 32][2][192];

[[noreturn]] void fail(const char *why) {
    fault = why;
    siglongjmp(launcher, 1);
}

void on_signal(int number) {
    fail(number == SIGSEGV || number == SIGBUS ? "an access out of bounds"
         : number == SIGFPE                    ? "a division by zero"
                                               : "a misaligned access");
}

void yield(State state) {
    Thread &self = threads[threadIdx.x];
    self.state = state;
    if (!_setjmp(self.context)) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        kernel(arguments);
        if (!threads[threadIdx.x].copies.empty()) fail("a copy was never awaited");
        yield(DONE);
    }
}

__attribute__((noinline)) void resume(int number) {
    Thread &thread = threads[threadIdx.x = number];
    if (_setjmp(scheduler)) return;
    if (thread.exists) _longjmp(thread.context, 1);
    static ucontext_t birth;
    getcontext(&birth);
    birth.uc_stack = {};
    birth.uc_stack.ss_sp = thread.stack, birth.uc_stack.ss_size = STACK_BYTES;
    makecontext(&birth, live, 0);
    thread.exists = true;
    setcontext(&birth);
}

// Runs a warp to the block's next barrier, or to its end.
State run_warp(int first, int lanes, bool reverse) {
    for (;;) {
        for (int i = 0; i < lanes; i++) resume(first + (reverse ? lanes - 1 - i : i));
        State state = threads[first].state;
        for (int i = 0; i < lanes; i++)
            if (threads[first + i].state != state) fail("a barrier that only some threads reach");
        if (state != IN_WARP_BARRIER) return state;
        if (lanes < 32) fail("a warp's instruction in a warp that is not whole");
    }
}

void run_block(bool reverse) {
    int count = blockDim.x, warps = (count + 31) / 32;
    for (int i = 0; i < count; i++) threads[i].exchanges = 0;
    for (int done = 0; !done;) {
        for (int i = 0; i < warps; i++) {
            int first = 32 * (reverse ? warps - 1 - i : i);
            done += run_warp(first, count - first < 32 ? count - first : 32, reverse) == DONE;
        }
        if (done && done < warps) fail("a barrier that only some warps reach");
    }
}

size_t page() { return sysconf(_SC_PAGESIZE); }
size_t whole_pages(size_t bytes) { return (bytes + page() - 1) / page() * page(); }
}  // namespace

extern "C" {
Dimensions threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads() { yield(IN_BARRIER); }
void sync_warp() { yield(IN_WARP_BARRIER); }
float *warp_exchange() { return exchanges[threadIdx.x / 32][threads[threadIdx.x].exchanges++ % 2]; }
void *shared_memory() { return shared; }

// Until it is awaited, the destination holds neither its old values nor its new ones.
void defer_copy(float *to, const float *from, int floats, bool present) {
    if ((uintptr_t(to) | uintptr_t(from)) % (4 * floats)) fail("a misaligned access");
    Thread &self = threads[threadIdx.x];
    Copy copy{to, {}, floats, self.group};
    for (int i = 0; i < floats; i++) {
        float value = static_cast<const volatile float *>(from)[i];
        copy.values[i] = present ? value : 0;
        to[i] = __builtin_nanf("");
    }
    self.copies.push_back(copy);
}

void close_copy_group() { threads[threadIdx.x].group++; }

void finish_copy_groups(int pending) {
    Thread &self = threads[threadIdx.x];
    for (; !self.copies.empty() && self.copies.front().group < self.group - pending;
         self.copies.pop_front()) {
        const Copy &copy = self.copies.front();
        for (int i = 0; i < copy.floats; i++) copy.to[i] = copy.values[i];
    }
}

// It touches the closed page before it or, within 16 bytes, the one after it.
char *allocate(size_t bytes, bool at_start) {
    size_t open = whole_pages(bytes);
    void *mapped = mmap(nullptr, open + 2 * page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *start = static_cast<char *>(mapped) + page();
    mprotect(start, open, PROT_READ | PROT_WRITE);
    memset(start, 0xFF, open);
    return at_start ? start : start + (open - bytes) / 16 * 16;
}

void release(char *memory, size_t bytes) {
    munmap(memory - uintptr_t(memory) % page() - page(), whole_pages(bytes) + 2 * page());
}

// Returns null, or what went wrong.
const char *launch(void (*body)(void **), void **values, const unsigned *grid, unsigned block,
                   size_t shared_bytes, bool reverse) {
    constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    struct sigaction ours = {}, theirs[5];
    ours.sa_handler = on_signal;
    for (int i = 0; i < 5; i++) sigaction(SIGNALS[i], &ours, theirs + i);
    kernel = body, arguments = values, fault = nullptr;
    gridDim = {grid[0], grid[1], grid[2]}, blockDim = {block, 1, 1};
    shared = allocate(shared_bytes, reverse);
    if (!sigsetjmp(launcher, 1)) {
        for (size_t n = 0, count = size_t(grid[0]) * grid[1] * grid[2]; n < count; n++) {
            size_t i = reverse ? count - 1 - n : n;
            blockIdx = {unsigned(i % grid[0]), unsigned(i / grid[0] % grid[1]),
                        unsigned(i / grid[0] / grid[1])};
            memset(shared, 0xFF, shared_bytes);
            run_block(reverse);
        }
    } else {
        for (Thread &thread : threads) thread.exists = false, thread.copies.clear();
    }
    release(static_cast<char *>(shared), shared_bytes);
    for (int i = 0; i < 5; i++) sigaction(SIGNALS[i], theirs + i, nullptr);
    return fault;
}
}
