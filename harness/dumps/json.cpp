#include <nlohmann/json.hpp>

#include "harness/dumps/document.hpp"
#include "harness/dumps/limits.hpp"

namespace ranksan::dumps {
namespace {

using Json = nlohmann::json;

/// Takes the parser's events.
class Builder {
 public:
  explicit Builder(Document& document) : document_(document) {}
  Value root() const { return stack_.front(); }

  bool null() { return push({}); }
  bool boolean(bool value) { return push(Value::of(std::int64_t{value})); }
  bool number_integer(std::int64_t value) { return push(Value::of(value)); }
  bool number_unsigned(std::uint64_t value) { return push(Value::of(static_cast<std::int64_t>(value))); }
  bool number_float(double, const std::string&) { return push({Value::Type::kFloat}); }
  bool string(const std::string& text) { return push(document_.keep(text)); }
  bool key(const std::string& text) { return string(text); }
  bool binary(const Json::binary_t&) { return null(); }
  bool start_object(std::size_t) { return open(); }
  bool start_array(std::size_t) { return open(); }
  bool end_object() { return close(Value::Type::kDict); }
  bool end_array() { return close(Value::Type::kList); }
  bool parse_error(std::size_t position, const std::string&, const Json::exception&) {
    throw BadDump("the JSON is damaged or cut short, at byte " + std::to_string(position));
  }

 private:
  bool push(Value value) {
    check_count(stack_.size() + 1);
    stack_.push_back(value);
    return true;
  }

  bool open() {
    check_depth(starts_.size() + 1);
    starts_.push_back(stack_.size());
    return true;
  }

  bool close(Value::Type type) {
    const Value container = document_.make(type);
    document_.append(container, std::span(stack_).subspan(starts_.back()));
    stack_.resize(starts_.back());
    starts_.pop_back();
    return push(container);
  }

  Document& document_;
  std::vector<Value> stack_;
  std::vector<std::size_t> starts_;
};

}  // namespace

Value parse_json(std::string_view bytes, Document& document) {
  document.reset(bytes.size());
  Builder builder(document);
  Json::sax_parse(bytes.begin(), bytes.end(), &builder);
  return builder.root();
}

}  // namespace ranksan::dumps
