#include <algorithm>
#include <type_traits>
#include <utility>

#include "harness/trace/format/codec.hpp"
#include "harness/trace/format/details.hpp"
#include "harness/trace/format/fields.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/format/unpacker.hpp"

namespace ranksan::trace {
namespace {

template <typename... Types>
consteval bool is_unique(std::uint32_t type) {
  return ((Types::kType == type) + ...) == 1 && std::ranges::count(kRetiredTypes, type) == 0;
}

/// A variant's alternatives as a tuple, with the details in place of Detail.
template <typename... Types>
auto stored_types(const std::variant<Types...>&)
    -> decltype(std::tuple_cat(std::conditional_t<std::is_same_v<Types, Detail>, Details, std::tuple<Types>>()...));

}  // namespace

class Decoder::Fields {
 public:
  Fields(Decoder& decoder, std::span<const std::uint8_t> bytes) : decoder_(decoder), input_(bytes) {}

  template <typename Variant>
  std::optional<Variant> fact(std::uint32_t type) {
    std::optional<Variant> fact;
    [&]<typename... Types>(std::type_identity<std::tuple<Types...>>) {
      static_assert((is_unique<Types...>(Types::kType) && ...), "each fact needs a type number of its own");
      ((type == Types::kType ? read_as<Types>(fact) : void()), ...);
    }(std::type_identity<decltype(stored_types(*fact))>());
    Unpacker::require(!fact || input_.rest().empty());
    return fact;
  }

 private:
  template <typename Type, typename... Types>
  void read_as(std::optional<std::variant<Types...>>& fact) {
    if constexpr ((std::is_same_v<Type, Types> || ...)) {
      read(std::get<Type>(fact.emplace(std::in_place_type<Type>)));
    } else {
      Type value;
      read(value);
      fact = Detail(std::move(value));
    }
  }

  void read(bool& value) { value = input_.boolean(); }
  void read(double& value) { value = input_.real(); }
  void read(std::string& value) { value = input_.text(); }
  template <std::integral Integer>
  void read(Integer& value) {
    value = static_cast<Integer>(input_.integer());
  }

  template <typename Item>
  void read(std::vector<Item>& items) {
    // A damaged count must not allocate much. A longer list grows as its items are read.
    constexpr std::uint64_t kMostReserved = 1024;
    const std::uint64_t count = input_.array();
    items.reserve(std::min(count, kMostReserved));
    for (std::uint64_t i = 0; i < count; ++i) read(items.emplace_back());
  }

  template <typename Item>
  void read(SharedList<Item>& list) {
    // Forgetting them costs only their sharing, and a job can make new ones for as long as it runs.
    constexpr std::size_t kMostLists = 1 << 16;
    auto& known = std::get<Lists<Item>>(decoder_.lists_);
    if (known.size() == kMostLists) known.clear();
    const auto bytes = input_.skip();
    SharedList<Item>& shared = known[hash_bytes(bytes.data(), bytes.size())];
    if (shared.empty()) {
      std::vector<Item> items;
      Fields(decoder_, bytes).read(items);
      shared = std::move(items);
    }
    list = shared;
  }

  // A field that an older trace lacks keeps its default.
  template <Stored Record>
  void read(Record& record) {
    for (std::uint64_t pairs = input_.map(); pairs > 0; --pairs) {
      const std::string_view key = input_.text();
      bool known = false;
      each_field(record, [&](std::string_view name, auto& field) {
        if (known || name != key) return;
        read(field);
        known = true;
      });
      if (!known) input_.skip();
    }
  }

  Decoder& decoder_;
  Unpacker input_;
};

std::optional<Fact> Decoder::decode(std::uint32_t type, std::span<const std::uint8_t> bytes) {
  return Fields(*this, bytes).fact<Fact>(type);
}

std::optional<numerics::Record> Decoder::decode_numerics(std::uint32_t type, std::span<const std::uint8_t> bytes) {
  return Fields(*this, bytes).fact<numerics::Record>(type);
}

}  // namespace ranksan::trace
