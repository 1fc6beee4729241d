// Lets a benchmark set the stand-in's own CPU time aside. The file `timed/<pid>` in the folder
// $NVML_STAND_IN holds the nanoseconds that the process has spent in calls, as a 64-bit integer.
#pragma once

#ifdef TIMED
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>

#include <atomic>

#include "scenario.h"

struct Timed {
  static constexpr bool ON = true;
  long start = now();

  ~Timed() {
    static auto* total = [] {
      string name = variable("NVML_STAND_IN") + "/timed/" + to_string(getpid());
      int file = open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
      if (ftruncate(file, 8) != 0) abort();
      return static_cast<std::atomic<long>*>(mmap(nullptr, 8, PROT_WRITE, MAP_SHARED, file, 0));
    }();
    *total += now() - start;
  }

  static long now() {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }
};
#else
struct Timed {
  static constexpr bool ON = false;
};
#endif
