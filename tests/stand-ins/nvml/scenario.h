// The stand-in's state: the file `scenario` in the folder $NVML_STAND_IN, one `path=value` a line.
// Paths are those of `nvidia-smi -q -x`, after the GPU's index. A missing path and `N/A` are
// unsupported, and these values are faults:
//
//   error N   the call returns NVML's code N
//   latch N   the same, and for the rest of this process, whatever the file says later
//   hang      the call blocks until the value changes
//   wedge     the call never returns
//   crash     the process dies of SIGSEGV
//
// The path `fault`, of the driver or of a GPU, applies to all of its calls.
#pragma once

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>

using std::string, std::to_string;

// Thrown, and returned by the call.
enum Status : int {
  SUCCESS = 0,
  UNINITIALIZED = 1,
  INVALID_ARGUMENT = 2,
  NOT_SUPPORTED = 3,
  NOT_FOUND = 6,
  INSUFFICIENT_SIZE = 7,
  TIMEOUT = 10,
  VERSION_MISMATCH = 25,
  INVALID_STATE = 29,
};

inline string variable(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

// The value as it stands in the file now.
inline std::optional<string> peek(const string& path) {
  static const string name = variable("NVML_STAND_IN") + "/scenario";
  static std::mutex mutex;
  static std::map<string, string> values, latched;
  // The file is replaced by renaming. While the old one is open, the new one has another inode.
  static FILE* file;
  static ino_t inode;
  std::lock_guard lock(mutex);
  struct stat now;
  if (stat(name.c_str(), &now) == 0 && (!file || now.st_ino != inode)) {
    if (file) fclose(file);
    file = fopen(name.c_str(), "re");
    fstat(fileno(file), &now);
    inode = now.st_ino;
    values = latched;
    for (char buffer[4096]; fgets(buffer, sizeof buffer, file);) {
      string line = buffer;
      size_t equals = line.find('=');
      values.emplace(line.substr(0, equals), line.substr(equals + 1, line.size() - equals - 2));
    }
  }
  auto found = values.find(path);
  if (found == values.end()) return {};
  if (found->second.starts_with("latch ")) latched.insert(*found);
  return found->second;
}

// The value, after any fault in it has had its effect.
inline std::optional<string> look(const string& path) {
  auto value = peek(path);
  while (value == "hang" || value == "wedge") {
    usleep(20'000);
    if (value == "hang") value = peek(path);
  }
  if (value == "crash") {
    rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
  }
  if (value && (value->starts_with("error ") || value->starts_with("latch "))) throw Status(stoi(value->substr(6)));
  return value == "N/A" ? std::nullopt : value;
}

// A number in NVML's unit, from nvidia-smi's way of writing it.
inline long double parse(const string& text) {
  static const std::map<string, int> words = {
      {"No", 0},   {"Yes", 1},   {"Disabled", 0}, {"Enabled", 1},   {"Not Active", 0},      {"Active", 1},
      {"None", 0}, {"Reset", 1}, {"Reboot", 2},   {"Default", 0},   {"Prohibited", 2},      {"Exclusive_Process", 3},
  };
  static const std::map<string, int> units = {{" MiB", 1 << 20}, {" W", 1000}, {" J", 1000}, {" us", 1000}};
  if (words.contains(text)) return words.at(text);
  const char* digits = text.c_str() + text.starts_with("P");
  char* unit;
  long double number = strtold(digits, &unit);
  if (unit == digits) throw NOT_SUPPORTED;
  return units.contains(unit) ? (unsigned long long)(number * units.at(unit) + 0.5L) : number;
}

// A GPU or a MIG device. NVML's handles point to these.
struct Device {
  // `3/` or `3/mig_devices/0/`.
  string prefix;
  const Device* board;

  // Of several paths, the first that has a value: drivers differ in their names.
  template <class... Paths>
  string text(const string& path, Paths... others) const {
    if (auto value = look(prefix + path)) return *value;
    if constexpr (sizeof...(others) > 0) return text(others...);
    throw NOT_SUPPORTED;
  }

  template <class... Paths>
  long double number(Paths... paths) const {
    return parse(text(paths...));
  }

  bool has(const string& path) const { return peek(prefix + path).has_value(); }
};

inline const Device* handle(const string& prefix, const Device* board = nullptr) {
  static std::mutex mutex;
  static std::map<string, Device> devices;
  std::lock_guard lock(mutex);
  return &devices.try_emplace(prefix, prefix, board).first->second;
}
