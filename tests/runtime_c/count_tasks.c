/* Gives the pool jobs of every form, from one caller and then from several. Each task must run
 * once, and each scratch be used by one thread at a time. A race on either is ThreadSanitizer's to see. */
#include <pthread.h>
#include <unistd.h>

#include "pool.h"
#include "user.h"

#define MOST_TASKS 97
#define MOST_THREADS 6

static int jobs;

static int32_t count(const int64_t* arguments, void* scratch, xnnc_notes* notes, int64_t begin, int64_t end) {
  for (int64_t task = begin; task < end; task++) {
    ((int*)arguments[0])[task]++;
    ++*(int*)scratch;
    if (task == arguments[1]) notes->failed = 1;
  }
  if (arguments[2]) usleep((useconds_t)arguments[2]);
  return 0;
}

static void* call(void* argument) {
  unsigned seed = (unsigned)(size_t)argument;
  xnnc_team team;
  xnnc_create_team(&team, (size_t)argument);
  for (int i = 0; i < jobs; i++) {
    int runs[MOST_TASKS] = {0}, scratch[MOST_THREADS] = {0}, total = 0;
    const int tasks = 1 + rand_r(&seed) % MOST_TASKS, faulty = rand_r(&seed) % (2 * tasks);
    /* Slow pieces bring the workers in, and the slowest put those that wait to sleep. */
    const int64_t arguments[] = {(int64_t)runs, faulty, i % 100 == 0 ? 700 : i % 8 == 0};
    size_t threads;
    xnnc_begin_run(&team);
    CHECK(xnnc_recruit(&team, &threads) == XNNC_OK && threads <= team.threads);
    const xnnc_job job = {count, arguments, (uintptr_t)scratch, sizeof(int), tasks, 1 + rand_r(&seed) % threads, 1 + rand_r(&seed) % 4};
    CHECK(xnnc_run_job(&team, &job) == (faulty < tasks));
    xnnc_end_run(&team);
    for (int task = 0; task < MOST_TASKS; task++) CHECK(runs[task] == (task < tasks));
    for (int thread = 0; thread < job.threads; thread++) total += scratch[thread];
    CHECK(total == tasks);
  }
  xnnc_destroy_team(&team);
  return NULL;
}

int main(int argc, char** argv) {
  jobs = atoi(argv[1]);
  call((void*)MOST_THREADS);
  pthread_t callers[3];
  for (size_t i = 0; i < 3; i++) CHECK(pthread_create(&callers[i], NULL, call, (void*)(MOST_THREADS - i)) == 0);
  for (size_t i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}
