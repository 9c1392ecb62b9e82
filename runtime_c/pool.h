/* The threads that help a run. */
#ifndef XNNC_POOL_H
#define XNNC_POOL_H

#include <stdbool.h>

#include "xnnc.h"

/* What one thread's calls of a kernel leave for each other, within a job. It starts as zeros. */
typedef struct xnnc_notes {
  int32_t failed;   /* Set if an index was out of range. */
  int32_t prepared; /* The kernel's own name for what it has left in the scratch memory. */
} xnnc_notes;

/* Computes tasks `begin` to `end`. */
typedef int32_t xnnc_kernel(const int64_t* arguments, void* scratch, xnnc_notes* notes, int64_t begin, int64_t end);

typedef struct xnnc_job {
  xnnc_kernel* kernel;
  const int64_t* arguments;
  uintptr_t scratch; /* Thread t's is at scratch + t * scratch_bytes. */
  size_t scratch_bytes;
  int64_t tasks;
  uint16_t threads; /* At most what xnnc_recruit gave. */
  uint16_t pieces_per_thread; /* At most 255. */
} xnnc_job;

typedef struct xnnc_pool xnnc_pool;

/* A model's claim on the library's pools. */
typedef struct xnnc_team {
  size_t threads;  /* The most that it may use, its caller included. */
  size_t budget;   /* The most that all the runs in progress should use together. */
  xnnc_pool* pool; /* Borrowed from a run's first parallel step until its end. */
} xnnc_team;

#pragma GCC visibility push(hidden)

void xnnc_create_team(xnnc_team* team, size_t threads);
void xnnc_destroy_team(xnnc_team* team);
void xnnc_begin_run(xnnc_team* team);
void xnnc_end_run(xnnc_team* team);
/* Says how many threads the next job may use. */
xnnc_status xnnc_recruit(xnnc_team* team, size_t* threads);
/* Returns whether any call of the kernel failed. */
bool xnnc_run_job(xnnc_team* team, const xnnc_job* job);
void xnnc_stop_idle_pools(void);
/* For a forked child, which has none of the workers. */
void xnnc_forget_pools(void);

#pragma GCC visibility pop

#endif
