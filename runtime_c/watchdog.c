/* A thread that acts when a blocking call has taken too long. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "runtime.h"

struct xnnc_watchdog {
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  void (*expire)(void* context);
  void* context;
  uint64_t deadline; /* In nanoseconds; 0 unless armed. */
  bool has_expired;
  bool is_ending;
};

static void* watch(void* argument) {
  xnnc_watchdog* w = argument;
  pthread_mutex_lock(&w->lock);
  while (!w->is_ending) {
    if (!w->deadline) {
      pthread_cond_wait(&w->changed, &w->lock);
    } else if (xnnc_nanoseconds() < w->deadline) {
      const struct timespec until = {(time_t)(w->deadline / 1000000000), (long)(w->deadline % 1000000000)};
      pthread_cond_timedwait(&w->changed, &w->lock, &until);
    } else {
      w->has_expired = true;
      w->expire(w->context);
      w->deadline = xnnc_nanoseconds() + 1000000000; /* In case there was nothing to stop yet. */
    }
  }
  pthread_mutex_unlock(&w->lock);
  return NULL;
}

xnnc_watchdog* xnnc_create_watchdog(void (*expire)(void* context), void* context) {
  xnnc_watchdog* w = malloc(sizeof *w);
  if (!w) return NULL;
  *w = (xnnc_watchdog){.lock = PTHREAD_MUTEX_INITIALIZER, .expire = expire, .context = context};
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&w->changed, &attributes);
  if (pthread_create(&w->thread, NULL, watch, w) == 0) return w;
  free(w);
  return NULL;
}

void xnnc_destroy_watchdog(xnnc_watchdog* w) {
  if (!w) return;
  pthread_mutex_lock(&w->lock);
  w->is_ending = true;
  pthread_cond_signal(&w->changed);
  pthread_mutex_unlock(&w->lock);
  pthread_join(w->thread, NULL);
  pthread_cond_destroy(&w->changed);
  free(w);
}

void xnnc_arm_watchdog(xnnc_watchdog* w, double seconds) {
  pthread_mutex_lock(&w->lock);
  w->deadline = xnnc_nanoseconds() + (uint64_t)(seconds * 1e9);
  w->has_expired = false;
  pthread_cond_signal(&w->changed);
  pthread_mutex_unlock(&w->lock);
}

bool xnnc_disarm_watchdog(xnnc_watchdog* w) {
  pthread_mutex_lock(&w->lock);
  w->deadline = 0;
  const bool has_expired = w->has_expired;
  pthread_mutex_unlock(&w->lock);
  return has_expired;
}
