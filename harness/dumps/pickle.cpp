// The part of the pickle machine, protocols 2 to 5, that builds plain data.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "harness/dumps/document.hpp"
#include "harness/dumps/limits.hpp"

namespace ranksan::dumps {
namespace {

using Type = Value::Type;

// Named as in Python's pickletools.
enum Opcode : std::uint8_t {
  kMark = '(',
  kStop = '.',
  kNone = 'N',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kBinFloat = 'G',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kEmptyTuple = ')',
  kEmptyDict = '}',
  kAppend = 'a',
  kAppends = 'e',
  kSetItem = 's',
  kSetItems = 'u',
  kTuple = 't',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// GLOBAL, INST, OBJ, REDUCE, BUILD, PERSID, BINPERSID, NEWOBJ, EXT1, EXT2, EXT4, NEWOBJ_EX and STACK_GLOBAL.
constexpr std::string_view kRunsCode = "cioRbPQ\x81\x82\x83\x84\x92\x93";

/// Most opcodes only push, so this does in line what std::vector does in a call.
class Stack {
 public:
  std::size_t size() const { return size_; }
  Value& operator[](std::size_t index) { return slots_[index]; }
  std::span<const Value> last(std::size_t count) const { return {slots_.data() + size_ - count, count}; }
  void pop(std::size_t count) { size_ -= count; }
  void push(Value value) {
    if (size_ == slots_.size()) [[unlikely]]
      grow();
    slots_[size_++] = value;
  }

 private:
  [[gnu::noinline]] void grow() {
    check_count(size_ + 1);
    slots_.resize(std::max<std::size_t>(2 * size_, 64));
  }

  std::vector<Value> slots_;
  std::size_t size_ = 0;
};

class Machine {
 public:
  Machine(std::string_view bytes, Document& document) : bytes_(bytes), document_(document) {}

  [[gnu::flatten]] Value run() {
    for (;;) {
      switch (const auto opcode = number<std::uint8_t>()) {
          // clang-format off
        case kProto: take(1); break;
        case kFrame: take(8); break;
        case kMark: mark(); break;
        case kNone: push({}); break;
        case kNewTrue: push(Value::of(1)); break;
        case kNewFalse: push(Value::of(std::int64_t{0})); break;
        case kBinInt: push(Value::of(number<std::int32_t>())); break;
        case kBinInt1: push(Value::of(number<std::uint8_t>())); break;
        case kBinInt2: push(Value::of(number<std::uint16_t>())); break;
        case kLong1: push(long_integer()); break;
        case kBinFloat: take(8); push({Type::kFloat}); break;
        case kBinUnicode: push(Value::of(take(number<std::uint32_t>()))); break;
        case kShortBinUnicode: push(Value::of(take(number<std::uint8_t>()))); break;
        case kEmptyList: case kEmptyTuple: push(document_.make(Type::kList)); break;
        case kEmptyDict: push(document_.make(Type::kDict)); break;
        case kTuple: tuple(since_mark()); break;
        case kTuple1: case kTuple2: case kTuple3: tuple(opcode - kTuple1 + 1); break;
        case kAppend: fill(Type::kList, 1); break;
        case kAppends: fill(Type::kList, since_mark()); break;
        case kSetItem: fill(Type::kDict, 2); break;
        case kSetItems: fill(Type::kDict, since_mark()); break;
        case kBinGet: recall(number<std::uint8_t>()); break;
        case kLongBinGet: recall(number<std::uint32_t>()); break;
        case kBinPut: remember(number<std::uint8_t>()); break;
        case kLongBinPut: remember(number<std::uint32_t>()); break;
        case kMemoize: remember(memo_.size()); break;
        case kStop: return stop();
        default: refuse(opcode);
          // clang-format on
      }
    }
  }

 private:
  [[noreturn, gnu::noinline]] void fail(std::string_view cause) const {
    throw BadDump(fmt::format("{}, at byte {}", cause, next_));
  }

  [[noreturn, gnu::noinline]] void refuse(std::uint8_t opcode) const {
    fail(kRunsCode.find(static_cast<char>(opcode)) != std::string_view::npos
             ? "the pickle asks to run code, which no dump does and RankSan never will"
             : fmt::format("the pickle is damaged: no dump has the opcode {:#04x}", opcode));
  }

  std::string_view take(std::size_t count) {
    if (count > bytes_.size() - next_) fail("the pickle is cut short");
    next_ += count;
    return {bytes_.data() + next_ - count, count};
  }

  template <typename Integer>
  Integer number() {
    Integer value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  Value long_integer() {
    const std::string_view digits = take(number<std::uint8_t>());
    if (digits.size() > sizeof(std::int64_t)) return {Type::kFloat};
    std::int64_t value = !digits.empty() && static_cast<signed char>(digits.back()) < 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    return Value::of(value);
  }

  void push(Value value) { stack_.push(value); }

  void mark() {
    check_depth(marks_.size() + 1);
    marks_.push_back(stack_.size());
  }

  std::size_t since_mark() {
    if (marks_.empty()) fail("the pickle is damaged: it closes a list that it never opened");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  std::span<const Value> top(std::size_t count) const {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) fail("the pickle is damaged: a value is missing");
    return stack_.last(count);
  }

  void tuple(std::size_t count) {
    const Value list = document_.make(Type::kList);
    document_.append(list, top(count));
    stack_.pop(count);
    push(list);
  }

  void fill(Type type, std::size_t count) {
    const auto values = top(count + 1);
    if (values[0].type != type || (type == Type::kDict && count % 2 != 0)) {
      fail("the pickle is damaged: items do not fit what they are added to");
    }
    document_.append(values[0], values.subspan(1));
    stack_.pop(count);
  }

  // Picklers number their memo without gaps, so a large index cannot claim memory.
  void remember(std::size_t index) {
    if (index > memo_.size()) fail("the pickle is damaged: its memo has a gap");
    if (index < memo_.size()) {
      memo_[index] = top(1)[0];
      return;
    }
    memo_.push(top(1)[0]);
  }

  void recall(std::size_t index) {
    if (index >= memo_.size()) fail("the pickle is damaged: it refers to a value that it never stored");
    push(memo_[index]);
  }

  Value stop() const {
    if (stack_.size() != 1 || !marks_.empty() || next_ != bytes_.size()) fail("the pickle is damaged: it ends early");
    return stack_.last(1)[0];
  }

  std::string_view bytes_;
  std::size_t next_ = 0;
  Document& document_;
  Stack stack_;
  Stack memo_;
  std::vector<std::size_t> marks_;
};

}  // namespace

Value parse_pickle(std::string_view bytes, Document& document) {
  document.reset(bytes.size());
  return Machine(bytes, document).run();
}

}  // namespace ranksan::dumps
