// Finds two accesses to the same bytes, one of them a write, that nothing orders. It is not thread-safe.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "harness/races/history.hpp"

namespace ranksan::races {

struct Allocation {
  std::uint32_t site = 0;
  Stream stream;
};

struct Race {
  Access earlier;
  Access later;
  bool later_on_host = false;
  Allocation made;      ///< Of the memory, as the earlier access knew it.
  bool reused = false;  ///< It was freed after the earlier access, and the later one is its next owner's.
};

/// Once it has found a race, it goes on as if the missing wait had been made. So a wait is missed once, and not again
/// at each later use of what it should have ordered.
class Detector {
 public:
  enum class Memory { kDevice, kPinned };

  Order order;

  /// Memory without a past: it is new, or its allocator has waited for all that used it.
  void add(const Region& bytes, Memory memory, Allocation made = {});
  /// A block from a caching allocator, which waits only for the streams that were recorded on its last owners.
  void reuse(const Region& bytes, Allocation made);
  void record_stream(Address address, Stream stream);
  void remove(const Region& bytes);
  /// Empty for memory that it does not follow. Accesses to that are ignored.
  std::optional<Memory> memory_at(Address address) const;

  /// The stamp is from `order.issue`, taken when the work began. Waits that the work made itself count as before it.
  std::vector<Race> access(const Access& access);
  std::vector<Race> access_on_host(const Access& access);
  /// For a view that the host may read now or later: the race, if it reads now.
  std::optional<Race> peek_on_host(const Access& access) const;
  /// When that view is gone: whether every moment of its life was too early.
  bool confirm(const Race& race);

  /// How many blocks and accesses it remembers.
  std::size_t size() const;

 private:
  struct Inherited {
    Access access;
    Allocation made;
  };
  struct Block {
    Region bytes;
    Memory memory;
    Allocation made;
    History history;
    std::vector<Inherited> inherited;  ///< From the memory's earlier owners, the latest access of each stream.
    std::vector<Timeline> recorded;
  };
  /// What is left of a block, where later ones have taken the rest.
  struct Segment {
    Address end;
    std::shared_ptr<Block> block;
  };
  using Segments = std::map<Address, Segment>;

  Block* find(Address address) const;
  /// Takes the bytes out of the segments that have them, and shows each part to `visit`. Returns the place of the gap.
  Segments::iterator cut(const Region& bytes, auto visit);
  void inherit(Block& heir, const Block& block, const Region& part) const;

  Segments segments_;
};

}  // namespace ranksan::races
