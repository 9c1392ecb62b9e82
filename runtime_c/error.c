/* Each thread's last error. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime.h"

static _Thread_local char last_error[512];

const char* xnnc_last_error(void) { return last_error; }

xnnc_status xnnc_fail(xnnc_status status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return status;
}

xnnc_status xnnc_out_of_memory(void) { return xnnc_fail(XNNC_OUT_OF_MEMORY, "out of memory"); }
