// What a machine's lacks mean for RankSan, and what to do about each.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/doctor/machine.hpp"

namespace ranksan::doctor {

enum class Status {
  kOk,
  kLimited,  ///< Jobs can be watched, but something is lost.
  kBroken,   ///< No job can be watched.
};

struct Item {
  std::string name;
  Status status;
  std::string detail;
  std::string help;  ///< Never empty for a lack.
};

std::vector<Item> diagnose(const Machine& machine);
Status worst(const std::vector<Item>& items);
std::string_view name(Status status);

}  // namespace ranksan::doctor
