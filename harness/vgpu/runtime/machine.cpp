#include "machine.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>

namespace ranksan::vgpu {
namespace {

constexpr size_t kDefaultMemory = size_t{80} << 30;

std::optional<size_t> parse_number(std::string_view text) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

Machine read_machine() {
  const char* count_text = std::getenv("RANKSAN_VIRTUAL_GPUS");
  const size_t count = parse_number(count_text ? count_text : "").value_or(0);
  if (count < 1 || count > kMaxGpus) {
    std::fprintf(stderr, "ranksan: RANKSAN_VIRTUAL_GPUS is '%s', but must be a number from 1 to %d\n",
                 count_text ? count_text : "", kMaxGpus);
    return {};
  }
  const char* memory_text = std::getenv("RANKSAN_GPU_MEMORY");
  const size_t memory = memory_text ? parse_number(memory_text).value_or(0) : kDefaultMemory;
  if (memory == 0) {
    std::fprintf(stderr, "ranksan: RANKSAN_GPU_MEMORY is '%s', but must be a positive number of bytes\n", memory_text);
    return {};
  }
  const char* seed_text = std::getenv("RANKSAN_STREAM_SEED");
  const auto seed = parse_number(seed_text ? seed_text : "0");
  if (!seed) {
    std::fprintf(stderr, "ranksan: RANKSAN_STREAM_SEED is '%s', but must be a whole number\n", seed_text);
    return {};
  }
  return {static_cast<int>(count), memory, *seed};
}

std::optional<int> find_gpu(std::string_view entry, int gpu_count) {
  entry.remove_prefix(std::min(entry.find_first_not_of(' '), entry.size()));
  if (entry.starts_with("GPU-")) {
    std::optional<int> found;
    for (int gpu = 0; gpu < gpu_count; ++gpu) {
      if (!gpu_uuid_text(gpu).starts_with(entry)) continue;
      if (found) return std::nullopt;
      found = gpu;
    }
    return found;
  }
  const auto index = parse_number(entry.substr(0, entry.find_first_not_of("0123456789")));
  if (!index || *index >= static_cast<size_t>(gpu_count)) return std::nullopt;
  return static_cast<int>(*index);
}

}  // namespace

const Machine& machine() {
  static const Machine described = read_machine();
  return described;
}

std::array<char, 16> gpu_uuid(int gpu) {
  // The number comes first because tools abbreviate a UUID to its start.
  return {static_cast<char>(gpu), 'r', 'a', 'n', 'k', 's', 'a', 'n', 'v', 'i', 'r', 't', 'u', 'a', 'l', 0};
}

std::string gpu_uuid_text(int gpu) {
  std::string text = "GPU";
  int position = 0;
  for (const unsigned char byte : gpu_uuid(gpu)) {
    if (position == 0 || position == 4 || position == 6 || position == 8 || position == 10) text += '-';
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
    ++position;
  }
  return text;
}

int gpu_pci_bus(int gpu) { return gpu + 1; }

std::string gpu_pci_text(int gpu) {
  char text[24];
  std::snprintf(text, sizeof text, "0000:%02X:00.0", gpu_pci_bus(gpu));
  return text;
}

std::vector<int> select_gpus(std::string_view list, int gpu_count) {
  std::vector<int> gpus;
  while (const auto gpu = find_gpu(list.substr(0, list.find(',')), gpu_count)) {
    if (std::ranges::count(gpus, *gpu) > 0) return {};
    gpus.push_back(*gpu);
    const size_t comma = list.find(',');
    if (comma == std::string_view::npos) break;
    list.remove_prefix(comma + 1);
  }
  return gpus;
}

}  // namespace ranksan::vgpu
