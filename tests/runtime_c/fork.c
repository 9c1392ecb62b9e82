/* Forks while another thread creates and runs models. Each child uses an old model and a new one. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "user.h"

static atomic_bool is_done;

static void use_a_new_model(void) {
  xnnc_model* model;
  CHECK(xnnc_create(4, &model) == XNNC_OK && run_rows(model, 0, MOST_ROWS) == XNNC_OK);
  xnnc_destroy(model);
}

static void* keep_busy(void* unused) {
  while (!is_done) use_a_new_model();
  return NULL;
}

int main(void) {
  read_example();
  xnnc_model* model;
  CHECK(xnnc_create(4, &model) == XNNC_OK && run_rows(model, 0, MOST_ROWS) == XNNC_OK);
  pthread_t other;
  CHECK(pthread_create(&other, NULL, keep_busy, NULL) == 0);
  for (int i = 0; i < 30; i++) {
    const pid_t child = fork();
    if (child == 0) {
      if (i % 2) CHECK(run_rows(model, 0, MOST_ROWS) == XNNC_OK);
      xnnc_destroy(model);
      use_a_new_model();
      exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(run_rows(model, 1, 3) == XNNC_OK);
  }
  is_done = true;
  pthread_join(other, NULL);
  xnnc_destroy(model);
}
