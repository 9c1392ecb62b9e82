/* Runs a generated kernel on the thread pool, and times steps. */
#include <stdatomic.h>
#include <time.h>

#include "runtime.h"

/* Waking the pool and waiting for it takes a few thousand cycles, so a thread must save more. */
#define CYCLES_PER_THREAD 6000
/* Long kernels are cut finer than one piece for each thread, so that a slow core can be helped. */
#define CYCLES_PER_PIECE 1000000
#define MOST_PIECES_PER_THREAD 8

typedef struct job {
  xnnc_kernel* kernel;
  const int64_t* arguments;
  uint8_t* scratch;
  int64_t scratch_bytes;
  int64_t tasks;
  int64_t pieces;
  atomic_bool failed;
} job;

static void run_piece(void* context, size_t thread, size_t piece) {
  job* j = context;
  const int64_t begin = j->tasks * (int64_t)piece / j->pieces;
  const int64_t end = j->tasks * (int64_t)(piece + 1) / j->pieces;
  int32_t failed = 0;
  j->kernel(j->arguments, j->scratch + (int64_t)thread * j->scratch_bytes, &failed, begin, end);
  if (failed) j->failed = true;
}

static int64_t count_pieces(int64_t threads, int64_t tasks, int64_t cycles) {
  const int64_t each = xnnc_min(cycles / CYCLES_PER_PIECE / threads, MOST_PIECES_PER_THREAD);
  const int64_t pieces = each > 1 ? each * threads : xnnc_min(cycles / CYCLES_PER_THREAD, threads);
  return threads == 1 ? 1 : xnnc_max(xnnc_min(pieces, tasks), 1);
}

xnnc_status xnnc_launch(xnnc_model* model, size_t step, const char* name, xnnc_kernel* kernel,
                        int64_t tasks, int64_t cycles, int64_t scratch_bytes, const int64_t* arguments) {
  if (tasks <= 0) return XNNC_OK;
  const uint64_t start = xnnc_start_step(model);
  const int64_t threads = (int64_t)model->threads;
  if (scratch_bytes) XNNC_RESERVE(&model->scratch, threads, scratch_bytes);
  job j = {kernel, arguments, model->scratch.data, scratch_bytes, tasks, count_pieces(threads, tasks, cycles), false};
  if (j.pieces == 1) {
    run_piece(&j, 0, 0);
  } else {
    pthreadpool_parallelize_1d_with_thread(model->pool, run_piece, &j, (size_t)j.pieces, 0);
  }
  xnnc_end_step(model, step, start);
  return j.failed ? xnnc_fail(XNNC_BAD_INPUT, "%s: an index is out of range", name) : XNNC_OK;
}

uint64_t xnnc_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

uint64_t xnnc_start_step(const xnnc_model* model) { return model->profile ? xnnc_nanoseconds() : 0; }

void xnnc_end_step(const xnnc_model* model, size_t step, uint64_t start) {
  if (model->profile) model->profile[step] += xnnc_nanoseconds() - start;
}
