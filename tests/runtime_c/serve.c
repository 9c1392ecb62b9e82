/* Does what a server does: threads create, run and destroy models side by side, and some calls fail. */
#include <pthread.h>

#include "user.h"

#define CLIENTS 3

static int rounds;

static void* serve(void* argument) {
  const size_t client = (size_t)argument;
  for (int round = 0; round < rounds; round++) {
    xnnc_model* model;
    CHECK(xnnc_create((size_t[]){1, 4, 6}[client], &model) == XNNC_OK);
    for (int rows = 0; rows <= 2; rows++) CHECK(run_rows(model, (int)client, rows) == XNNC_OK);
    char length[32];
    sprintf(length, "not %zu", 100 + client);
    CHECK(xnnc_set_shapes(model, (const int64_t*[]){(int64_t[]){1, 100 + client, 16, 16}}) == XNNC_BAD_INPUT);
    CHECK(run_rows(model, 0, MOST_ROWS) == XNNC_OK);
    CHECK(strstr(xnnc_last_error(), length));
    xnnc_destroy(model);
  }
  return NULL;
}

int main(int argc, char** argv) {
  read_example();
  rounds = atoi(argv[1]);
  pthread_t clients[CLIENTS];
  for (size_t i = 0; i < CLIENTS; i++) CHECK(pthread_create(&clients[i], NULL, serve, (void*)i) == 0);
  for (size_t i = 0; i < CLIENTS; i++) pthread_join(clients[i], NULL);
}
