#include "reports/sides.hpp"

#include <fmt/format.h>

#include "harness/model/ranks.hpp"

namespace ranksan::reports {
namespace {

struct Describer {
  std::string operator()(std::monostate) const { return ""; }
  std::string operator()(const findings::CollectiveCall& call) const {
    return trace::describe(call.signature) + (call.in_backward ? ", in backward" : "");
  }
  std::string operator()(const findings::GroupRequest& group) const {
    return "a group of " + model::describe_ranks(group.ranks);
  }
  std::string operator()(trace::Op op) const { return std::string(trace::name(op)); }
  std::string operator()(trace::SpanKind span) const { return fmt::format("a {}", trace::name(span)); }
  std::string operator()(const std::string& name) const { return name; }
};

std::string_view describe_stream(findings::Stream stream) {
  using enum findings::Stream;
  return stream == kDefault ? "the default stream" : stream == kSide ? "a side stream" : "a stream";
}

std::string in_plural(std::string role) {
  static constexpr std::pair<std::string_view, std::string_view> kVerbs[] = {
      {"waits ", "wait "}, {"is ", "are "}, {"was ", "were "}, {"has ", "have "}};
  for (const auto& [singular, plural] : kVerbs) {
    if (role.starts_with(singular)) return role.replace(0, singular.size(), plural);
  }
  return role;
}

}  // namespace

std::string describe(const findings::Operation& operation) { return std::visit(Describer(), operation); }

std::string action_of(const findings::Side& side) {
  const findings::Action& action = side.action;
  const std::string role(action.role);
  return fmt::format(
      fmt::runtime(side.ranks.size() > 1 ? in_plural(role) : role), fmt::arg("operation", describe(action.operation)),
      fmt::arg("stream", describe_stream(action.stream)), fmt::arg("device", fmt::format("cuda:{}", action.device)));
}

}  // namespace ranksan::reports
