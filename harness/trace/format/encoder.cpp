#include <nlohmann/json.hpp>

#include "harness/trace/format/codec.hpp"
#include "harness/trace/format/details.hpp"
#include "harness/trace/format/fields.hpp"
#include "harness/trace/format/layout.hpp"

namespace ranksan::trace {

template <typename Item>
void to_json(nlohmann::json& json, const SharedList<Item>& list) {
  json = list.items();
}

template <Stored Record>
void to_json(nlohmann::json& json, const Record& record) {
  json = nlohmann::json::object();
  each_field(record, [&](std::string_view name, const auto& field) { json[std::string(name)] = field; });
}

void to_json(nlohmann::json& json, const Detail& detail) {
  [&]<typename... Types>(std::type_identity<std::tuple<Types...>>) {
    ((detail.type() == Types::kType ? to_json(json, *detail.as<Types>()) : void()), ...);
  }(std::type_identity<Details>());
  if (json.is_null()) throw std::logic_error("details.hpp lacks the fact of type " + std::to_string(detail.type()));
}

namespace {

using Label = std::pair<std::uint32_t, Allowance>;

Label label(const Detail& detail) { return {detail.type(), detail.allowance()}; }
Label label(const auto& value) { return {value.kType, value.kAllowance}; }
Label label(const Fact& fact) {
  return std::visit([](const auto& value) { return label(value); }, fact);
}

}  // namespace

std::uint32_t type_of(const Fact& fact) { return label(fact).first; }
Allowance allowance_of(const Fact& fact) { return label(fact).second; }

std::vector<std::uint8_t> encode(const Fact& fact) {
  return nlohmann::json::to_msgpack(std::visit([](const auto& value) { return nlohmann::json(value); }, fact));
}

namespace numerics {

using trace::to_json;

std::string encode(const Record& record) {
  FactHeader header;
  std::string bytes(sizeof header, '\0');
  nlohmann::json::to_msgpack(std::visit([](const auto& value) { return nlohmann::json(value); }, record), bytes);
  header = {std::visit([](const auto& value) { return value.kType; }, record),
            static_cast<std::uint32_t>(bytes.size() - sizeof header)};
  return bytes.replace(0, sizeof header, reinterpret_cast<const char*>(&header), sizeof header);
}

}  // namespace numerics
}  // namespace ranksan::trace
