// A stand-in for libnvidia-ml.so.1 that follows the contract of NVIDIA's header. With OLD_DRIVER
// it has only the symbols of driver 418. With TIMED it counts its CPU time, and has no XIDs.
#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "scenario.h"
#include "timed.h"

using u32 = unsigned;
using u64 = unsigned long long;
using Gpu = const Device*;
using Time = std::chrono::steady_clock;
using namespace std::chrono_literals;

namespace {

std::atomic<int> sessions;

template <class Body>
int attempt(Body body) {
  try {
    body();
    return SUCCESS;
  } catch (Status status) {
    return status;
  }
}

void enter(Gpu gpu = nullptr) {
  if (sessions == 0) throw UNINITIALIZED;
  look("fault");
  if (gpu) look((gpu->board ? gpu->board : gpu)->prefix + "fault");
}

#define CALL(name, parameters, ...) \
  extern "C" int nvml##name parameters { [[maybe_unused]] Timed timed; return attempt([&] { __VA_ARGS__; }); }
#define OF_GPU(name, parameters, ...) CALL(Device##name, parameters, enter(gpu); __VA_ARGS__)
#define NUMBER(name, ...) OF_GPU(Get##name, (Gpu gpu, u32* out), *out = gpu->number(__VA_ARGS__))
#define CHOICE(name, folder, ...) \
  OF_GPU(Get##name, (Gpu gpu, u32 kind, u32* out), *out = gpu->number(folder + pick(kind, {__VA_ARGS__})))
#define ENGINE(name, path) \
  OF_GPU(Get##name##Utilization, (Gpu gpu, u32* out, u32* period), *out = gpu->number(path); *period = 167'000)

string pick(u32 kind, std::vector<const char*> paths) {
  if (kind >= paths.size()) throw INVALID_ARGUMENT;
  return paths[kind];
}

void copy(const string& text, char* out, u32 size) {
  if (text.size() >= size) throw INSUFFICIENT_SIZE;
  strcpy(out, text.c_str());
}

template <class Struct>
void check_version(const Struct* versioned, u32 number) {
  if (versioned->version != (sizeof(Struct) | number << 24)) throw VERSION_MISMATCH;
}

u32 count() { return handle("")->number("attached_gpus"); }

struct Process {
  u32 pid;
  u64 memory;
  u32 gpu_instance = -1, compute_instance = -1;
};

// A file `<uuid>.<pid>` stands for a compute process while that pid lives. It may hold the bytes used.
std::vector<Process> living(Gpu gpu) {
  std::vector<Process> processes;
  std::error_code ignored;
  for (auto& file : std::filesystem::directory_iterator(variable("NVML_STAND_IN_PROCESSES"), ignored)) {
    if (file.path().stem() != peek(gpu->prefix + "uuid")) continue;
    string pid = file.path().extension().string().substr(1), status;
    getline(std::ifstream("/proc/" + pid + "/stat"), status);
    u64 memory = 0;
    std::ifstream(file.path()) >> memory;
    if (!status.empty() && status[status.rfind(')') + 2] != 'Z') processes.push_back({u32(stoul(pid)), memory});
  }
  return processes;
}

struct Memory {
  u64 total, free, used;
};

Memory memory(Gpu gpu) {
  u64 allocated = 0;
  for (auto& process : living(gpu)) allocated += process.memory;
  return {u64(gpu->number("fb_memory_usage/total")), u64(gpu->number("fb_memory_usage/free")) - allocated,
          u64(gpu->number("fb_memory_usage/used")) + allocated};
}

u64 throttle_reasons(Gpu gpu) {
  u64 bits = 0, bit = 1;
  for (string reason : {"gpu_idle", "applications_clocks_setting", "sw_power_cap", "hw_slowdown", "sync_boost",
                        "sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "display_clocks_setting"}) {
    if (gpu->number("clocks_event_reasons/clocks_event_reason_" + reason, "clocks_throttle_reasons/clocks_throttle_reason_" + reason)) bits |= bit;
    bit <<= 1;
  }
  return bits;
}

u64 ecc_errors(Gpu gpu, u32 uncorrected, u32 aggregate) {
  string folder = aggregate ? "ecc_errors/aggregate/" : "ecc_errors/volatile/";
  string old = folder + (uncorrected ? "double_bit/total" : "single_bit/total");
  if (gpu->has(old)) return gpu->number(old);
  if (!uncorrected) return gpu->number(folder + "sram_correctable") + gpu->number(folder + "dram_correctable");
  u64 sum = gpu->number(folder + "dram_uncorrectable");
  for (string part : {"sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded"}) {
    if (gpu->has(folder + part)) sum += gpu->number(folder + part);
  }
  return sum;
}

struct Field {
  u32 id, scope;
  long long timestamp, latency;
  int type, status;
  union {
    int signed_int;
    u32 unsigned_int;
    u64 unsigned_long_long;
  };
};

// What nvidia-smi does not show has the path `field/<id>/<scope>`.
void fill(Gpu gpu, Field& field) {
  static const std::map<u32, string> paths = {
      {29, "retired_pages/multiple_single_bit_retirement/retired_count"},
      {30, "retired_pages/double_bit_retirement/retired_count"},
      {31, "retired_pages/pending_retirement"},
      {74, "clocks_event_reasons_counters/clocks_event_reasons_counters_sw_power_cap"},
      {76, "clocks_event_reasons_counters/clocks_event_reasons_counters_sync_boost"},
      {82, "temperature/memory_temp"},
      {193, "temperature/gpu_temp_max_tlimit_threshold"},
      {194, "temperature/gpu_temp_slow_tlimit_threshold"},
      {195, "temperature/gpu_temp_max_mem_tlimit_threshold"},
      {196, "temperature/gpu_temp_max_gpu_tlimit_threshold"},
      {230, "gpu_recovery_action"},
  };
  string path = paths.contains(field.id) ? paths.at(field.id) : "field/" + to_string(field.id) + "/" + to_string(field.scope);
  if (field.id == 185) path = pick(field.scope, {"gpu", "module", "gpu_memory"}) + "_power_readings/average_power_draw";
  if (field.id >= 251 && field.id <= 273) {
    // Three throttle times lie among the power smoothing settings, at a place that has moved.
    std::pair<int, int> version;
    sscanf(look("driver_version")->c_str(), "%d.%d", &version.first, &version.second);
    u32 time = field.id - (version >= std::pair(580, 82) ? 269 : 251);
    field.type = 1, field.unsigned_int = 1;
    if (version.first < 575 || time > 2) return;
    path = "clocks_event_reasons_counters/clocks_event_reasons_counters_" +
           pick(time, {"sw_therm_slowdown", "hw_therm_slowdown", "hw_power_brake"});
  }
  long double value = gpu->number(path);
  if (field.id >= 193 && field.id <= 196) field.type = 5, field.signed_int = value;
  else if (field.id == 82) field.type = 1, field.unsigned_int = value;
  else field.type = 3, field.unsigned_long_long = value;
}

struct Pci {
  char legacy_id[16];
  u32 domain, bus, device, device_id, subsystem_id;
  char id[32];
};

// XIDs are the lines `<index> <code>` of the file `xids`, from the time of registration.
struct EventSet {
  Gpu gpu = nullptr;
  std::ifstream log;
};

struct Event {
  Gpu gpu;
  u64 type, data;
  u32 gpu_instance, compute_instance;
};

constexpr u64 XID_EVENT = 8;

}  // namespace

CALL(Init_v2, (), look("init"); look("fault"); sessions++)
CALL(Shutdown, (), sessions--)
CALL(SystemGetDriverVersion, (char* out, u32 size), enter(); copy(handle("")->text("driver_version"), out, size))
CALL(DeviceGetCount_v2, (u32* out), enter(); *out = count())
CALL(DeviceGetHandleByIndex_v2, (u32 index, Gpu* out), {
  enter();
  if (index >= count()) throw INVALID_ARGUMENT;
  enter(*out = handle(to_string(index) + "/"));
})
CALL(DeviceGetHandleByUUID, (const char* uuid, Gpu* out), {
  enter();
  for (u32 index = 0; index < count(); index++) {
    if (peek(to_string(index) + "/uuid") == uuid) return enter(*out = handle(to_string(index) + "/"));
  }
  throw NOT_FOUND;
})

OF_GPU(GetUUID, (Gpu gpu, char* out, u32 size), copy(gpu->text("uuid"), out, size))
OF_GPU(GetName, (Gpu gpu, char* out, u32 size), copy(gpu->text("product_name"), out, size))
OF_GPU(GetPciInfo_v3, (Gpu gpu, Pci* out), *out = {}; copy(gpu->text("pci/pci_bus_id"), out->id, sizeof out->id))
NUMBER(MinorNumber, "minor_number")
NUMBER(ComputeMode, "compute_mode")
NUMBER(DisplayActive, "display_active")

OF_GPU(GetUtilizationRates, (Gpu gpu, u32* out),
       out[0] = gpu->number("utilization/gpu_util"); out[1] = gpu->number("utilization/memory_util"))
ENGINE(Encoder, "utilization/encoder_util")
ENGINE(Decoder, "utilization/decoder_util")
OF_GPU(GetMemoryInfo, (Gpu gpu, Memory* out), *out = memory(gpu); out->used = out->total - out->free)
OF_GPU(GetBAR1MemoryInfo, (Gpu gpu, u64* out),
       for (string part : {"total", "free", "used"}) *out++ = gpu->number("bar1_memory_usage/" + part))

CHOICE(Temperature, "temperature/", "gpu_temp")
CHOICE(TemperatureThreshold, "temperature/gpu_temp_", "max_threshold", "slow_threshold", "max_mem_threshold", "max_gpu_threshold")
CHOICE(FanSpeed_v2, "", "fan_speed", "second_fan_speed")
NUMBER(PowerUsage, "gpu_power_readings/power_draw", "gpu_power_readings/average_power_draw",
       "gpu_power_readings/instant_power_draw", "power_readings/power_draw")
NUMBER(EnforcedPowerLimit, "gpu_power_readings/current_power_limit", "power_readings/enforced_power_limit")
NUMBER(PowerManagementLimit, "gpu_power_readings/requested_power_limit", "power_readings/power_limit")
NUMBER(PowerManagementDefaultLimit, "gpu_power_readings/default_power_limit", "power_readings/default_power_limit")
OF_GPU(GetPowerManagementLimitConstraints, (Gpu gpu, u32* least, u32* most), {
  *least = gpu->number("gpu_power_readings/min_power_limit", "power_readings/min_power_limit");
  *most = gpu->number("gpu_power_readings/max_power_limit", "power_readings/max_power_limit");
})
OF_GPU(GetTotalEnergyConsumption, (Gpu gpu, u64* out), *out = gpu->number("energy"))

CHOICE(ClockInfo, "clocks/", "graphics_clock", "sm_clock", "mem_clock", "video_clock")
CHOICE(MaxClockInfo, "max_clocks/", "graphics_clock", "sm_clock", "mem_clock", "video_clock")
NUMBER(PerformanceState, "performance_state")
OF_GPU(GetCurrentClocksThrottleReasons, (Gpu gpu, u64* out), look(gpu->prefix + "deprecated"); *out = throttle_reasons(gpu))

NUMBER(CurrPcieLinkGeneration, "pci/pci_gpu_link_info/pcie_gen/current_link_gen")
NUMBER(MaxPcieLinkGeneration, "pci/pci_gpu_link_info/pcie_gen/max_link_gen")
NUMBER(CurrPcieLinkWidth, "pci/pci_gpu_link_info/link_widths/current_link_width")
NUMBER(MaxPcieLinkWidth, "pci/pci_gpu_link_info/link_widths/max_link_width")
NUMBER(PcieReplayCounter, "pci/replay_counter")
OF_GPU(GetPcieThroughput, (Gpu gpu, u32 kind, u32* out), *out = gpu->number(pick(kind, {"pci/tx_util", "pci/rx_util"})); usleep(20'000))
OF_GPU(GetNvLinkState, (Gpu gpu, u32 link, u32* out), *out = gpu->number("nvlink_state/" + to_string(link)))

OF_GPU(GetEccMode, (Gpu gpu, u32* current, u32* pending),
       *current = gpu->number("ecc_mode/current_ecc"); *pending = gpu->number("ecc_mode/pending_ecc"))
OF_GPU(GetTotalEccErrors, (Gpu gpu, u32 type, u32 counter, u64* out), *out = ecc_errors(gpu, type, counter))
OF_GPU(GetFieldValues, (Gpu gpu, int count, Field* fields), {
  for (Field* field = fields; field < fields + count; field++) {
    // A failed entry's value is garbage.
    field->type = 3, field->unsigned_long_long = 7;
    field->status = attempt([&] { fill(gpu, *field); });
  }
})

CALL(EventSetCreate, (EventSet** out), enter(); *out = new EventSet)
CALL(EventSetFree, (EventSet* set), delete set)
OF_GPU(RegisterEvents, (Gpu gpu, u64 types, EventSet* set), {
  look(gpu->prefix + "events");
  if (types != XID_EVENT || set->gpu) throw NOT_SUPPORTED;
  set->gpu = gpu;
  set->log.open(variable("NVML_STAND_IN") + "/xids", std::ios::ate);
})

#ifndef OLD_DRIVER

namespace {

void list(Gpu gpu, char type, u32* count, Process* out) {
  look(gpu->prefix + "processes");
  auto processes = type == 'C' ? living(gpu) : std::vector<Process>();
  for (int position = 0; position < 64; position++) {
    string folder = "processes/" + to_string(position) + "/";
    if (!gpu->has(folder + "pid") || gpu->text(folder + "type").find(type) == string::npos) continue;
    processes.push_back({u32(gpu->number(folder + "pid")), u64(-1)});
    attempt([&] { processes.back().memory = gpu->number(folder + "used_memory"); });
    attempt([&] { processes.back().gpu_instance = gpu->number(folder + "gpu_instance_id", "gpu_instance_id"); });
  }
  bool fits = processes.size() <= *count;
  *count = processes.size();
  if (!fits) throw INSUFFICIENT_SIZE;
  std::copy(processes.begin(), processes.end(), out);
}

struct ProcessSample {
  u32 pid;
  u64 time;
  u32 sm, memory, encoder, decoder;
};

// Only a process with a `sm_util` has a sample, which was taken just now.
void list_samples(Gpu gpu, ProcessSample* out, u32* count, u64 since) {
  look(gpu->prefix + "process_utilization");
  u64 now = std::chrono::system_clock::now().time_since_epoch() / 1us;
  std::vector<ProcessSample> samples;
  for (int position = 0; position < 64 && since < now; position++) {
    string folder = "processes/" + to_string(position) + "/";
    if (gpu->has(folder + "sm_util")) samples.push_back({u32(gpu->number(folder + "pid")), now, u32(gpu->number(folder + "sm_util"))});
  }
  if (samples.empty()) throw NOT_FOUND;
  bool fits = out && samples.size() <= *count;
  *count = samples.size();
  if (!fits) throw INSUFFICIENT_SIZE;
  std::copy(samples.begin(), samples.end(), out);
}

struct MemoryV2 {
  u32 version;
  u64 total, reserved, free, used;
};

struct Margin {
  u32 version;
  int degrees;
};

struct Sensor {
  u32 version, kind;
  int degrees;
};

struct Licences {
  int supported;
  u32 count, first_code, first_state;
};

struct GpmSample {
  Gpu of = nullptr;
  Time::time_point time;
};

struct GpmRequest {
  u32 version, count;
  GpmSample *first, *second;
  struct {
    u32 id;
    int status;
    double value;
    const char* names[3];
  } metrics[];
};

constexpr u32 MIG_SLOTS = 7;

Gpu mig_device(Gpu gpu, u32 slot) { return handle(gpu->prefix + "mig_devices/" + to_string(slot) + "/", gpu); }

}  // namespace

ENGINE(Jpg, "utilization/jpeg_util")
ENGINE(Ofa, "utilization/ofa_util")
OF_GPU(GetMemoryInfo_v2, (Gpu gpu, MemoryV2* out), {
  check_version(out, 2);
  Memory sizes = memory(gpu);
  *out = {out->version, sizes.total, u64(gpu->number("fb_memory_usage/reserved")), sizes.free, sizes.used};
})
OF_GPU(GetNumFans, (Gpu gpu, u32* out), *out = look(gpu->prefix + "fan_speed") ? 1 + gpu->has("second_fan_speed") : 0)
OF_GPU(GetTemperatureV, (Gpu gpu, Sensor* out), check_version(out, 1); out->degrees = gpu->number("new_temperature"))
OF_GPU(GetMarginTemperature, (Gpu gpu, Margin* out), check_version(out, 1); out->degrees = gpu->number("temperature/gpu_temp_tlimit"))
OF_GPU(GetCurrentClocksEventReasons, (Gpu gpu, u64* out), *out = throttle_reasons(gpu))
OF_GPU(GetRemappedRows, (Gpu gpu, u32* corrected, u32* uncorrected, u32* pending, u32* failed), {
  *corrected = gpu->number("remapped_rows/remapped_row_corr");
  *uncorrected = gpu->number("remapped_rows/remapped_row_unc");
  *pending = gpu->number("remapped_rows/remapped_row_pending");
  *failed = gpu->number("remapped_rows/remapped_row_failure");
})
OF_GPU(GetGridLicensableFeatures_v4, (Gpu gpu, Licences* out), {
  *out = {};
  if (gpu->has("licensed")) *out = {1, 1, 1, u32(gpu->number("licensed"))};
})

OF_GPU(GetComputeRunningProcesses_v3, (Gpu gpu, u32* count, Process* out), list(gpu, 'C', count, out))
OF_GPU(GetGraphicsRunningProcesses_v3, (Gpu gpu, u32* count, Process* out), list(gpu, 'G', count, out))
OF_GPU(GetMPSComputeRunningProcesses_v3, (Gpu gpu, u32* count, Process* out), list(gpu, 'M', count, out))
OF_GPU(GetProcessUtilization, (Gpu gpu, ProcessSample* out, u32* count, u64 since), list_samples(gpu, out, count, since))

OF_GPU(GetMigMode, (Gpu gpu, u32* current, u32* pending), *pending = *current = gpu->number("mig_mode/current_mig"))
OF_GPU(GetMaxMigDeviceCount, (Gpu gpu, u32* out), *out = MIG_SLOTS)
OF_GPU(GetMigDeviceHandleByIndex, (Gpu gpu, u32 slot, Gpu* out), {
  *out = mig_device(gpu, slot);
  if (!(*out)->has("gpu_instance_id")) throw NOT_FOUND;
})
NUMBER(GpuInstanceId, "gpu_instance_id")
NUMBER(ComputeInstanceId, "compute_instance_id")

// GPM's values have the paths `gpm/<id>`. A GPU without `gpm/1` has no GPM.
CALL(GpmQueryDeviceSupport, (Gpu gpu, u32* support), {
  enter(gpu);
  if (support[0] != 1) throw VERSION_MISMATCH;
  support[1] = gpu->has("gpm/1");
})
CALL(GpmSampleAlloc, (GpmSample** out), *out = new GpmSample)
CALL(GpmSampleFree, (GpmSample* sample), delete sample)
CALL(GpmSampleGet, (Gpu gpu, GpmSample* out), enter(gpu); gpu->text("gpm/1"); *out = {gpu, Time::now()})
CALL(GpmMigSampleGet, (Gpu gpu, u32 instance, GpmSample* out), {
  enter(gpu);
  for (u32 slot = 0; slot < MIG_SLOTS; slot++) {
    Gpu device = mig_device(gpu, slot);
    if (peek(device->prefix + "gpu_instance_id") != to_string(instance)) continue;
    *out = {device, Time::now()};
    return;
  }
  throw INVALID_ARGUMENT;
})
CALL(GpmMetricsGet, (GpmRequest* request), {
  if (request->version != 1) throw VERSION_MISMATCH;
  if (request->first->of != request->second->of || request->second->time - request->first->time <= 100ms) throw INVALID_STATE;
  for (auto* metric = request->metrics; metric < request->metrics + request->count; metric++) {
    metric->status = attempt([&] { metric->value = request->first->of->number("gpm/" + to_string(metric->id)); });
  }
})

CALL(EventSetWait_v2, (EventSet* set, Event* out, u32 milliseconds), {
  if (Timed::ON) usleep(milliseconds * 1000), throw TIMEOUT;
  for (auto end = Time::now() + milliseconds * 1ms; Time::now() < end; usleep(100'000)) {
    set->log.clear();
    for (u64 index, code; set->log >> index >> code;) {
      if (set->gpu->prefix != to_string(index) + "/") continue;
      *out = {set->gpu, XID_EVENT, code, u32(-1), u32(-1)};
      return;
    }
  }
  throw TIMEOUT;
})

#endif
