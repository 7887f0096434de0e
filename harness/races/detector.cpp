#include "harness/races/detector.hpp"

#include <algorithm>

namespace ranksan::races {

Detector::Block* Detector::find(Address address) const {
  auto found = segments_.upper_bound(address);
  return found != segments_.begin() && address < (--found)->second.end ? found->second.block.get() : nullptr;
}

Detector::Segments::iterator Detector::cut(const Region& bytes, auto visit) {
  auto it = segments_.upper_bound(bytes.begin());
  if (it != segments_.begin() && std::prev(it)->second.end > bytes.begin()) --it;
  while (it != segments_.end() && it->first < bytes.end()) {
    Segment& segment = it->second;
    const Address from = std::max(it->first, bytes.begin());
    visit(*segment.block, Region(from, std::min(segment.end, bytes.end()) - from));
    if (segment.end > bytes.end()) segments_.emplace_hint(std::next(it), bytes.end(), segment);
    segment.end = from;
    it = it->first == from ? segments_.erase(it) : std::next(it);
  }
  return it;
}

void Detector::remove(const Region& bytes) {
  cut(bytes, [](const Block&, const Region&) {});
}

void Detector::add(const Region& bytes, Memory memory, Allocation made) {
  remove(bytes);
  segments_.emplace(bytes.begin(), Segment{bytes.end(), std::make_shared<Block>(Block{bytes, memory, made})});
}

void Detector::reuse(const Region& bytes, Allocation made) {
  auto heir = std::make_shared<Block>(Block{bytes, Memory::kDevice, made});
  const auto gap = cut(bytes, [&](const Block& block, const Region& part) { inherit(*heir, block, part); });
  segments_.emplace_hint(gap, bytes.begin(), Segment{bytes.end(), std::move(heir)});
}

void Detector::inherit(Block& heir, const Block& block, const Region& part) const {
  const auto keep = [&](const Access& access, const Allocation& made) {
    const auto was_awaited = [&](Timeline recorded) { return order.clock(recorded).includes(access.stamp); };
    if (std::ranges::any_of(block.recorded, was_awaited)) return;
    if (access.label.kept_until_polled && order.polled().includes(access.stamp)) return;
    const auto same = std::ranges::find(heir.inherited, access.stamp.timeline,
                                        [](const Inherited& it) { return it.access.stamp.timeline; });
    if (same == heir.inherited.end()) {
      heir.inherited.push_back({access, made});
    } else if (same->access.stamp.epoch < access.stamp.epoch) {
      *same = {access, made};
    }
  };
  block.history.each_unordered(part, true, order.host(), [&](const Access& access) { keep(access, block.made); });
  for (const auto& [access, made] : block.inherited) {
    if (!order.host().includes(access.stamp) && access.region.meets(part)) keep(access, made);
  }
}

void Detector::record_stream(Address address, Stream stream) {
  Block* block = find(address);
  if (block == nullptr) return;
  // The allocator ignores a block's own stream.
  const Timeline timeline = order.timeline(stream);
  if (timeline != order.timeline(block->made.stream) && std::ranges::count(block->recorded, timeline) == 0)
    block->recorded.push_back(timeline);
}

std::optional<Detector::Memory> Detector::memory_at(Address address) const {
  const Block* block = find(address);
  return block != nullptr ? std::optional(block->memory) : std::nullopt;
}

std::vector<Race> Detector::access(const Access& access) {
  std::vector<Race> races;
  Block* block = find(access.region.begin());
  if (block == nullptr) return races;
  const Clock& clock = order.clock(access.stamp.timeline);
  const auto report = [&](const Access& earlier, const Allocation& made, bool reused) {
    if (order.host().includes(earlier.stamp)) return;
    races.push_back({earlier, access, false, made, reused});
    order.wait(access.stamp.timeline, earlier.stamp.timeline);
  };
  block->history.each_unordered(access.region, access.writes, clock,
                                [&](const Access& earlier) { report(earlier, block->made, false); });
  // To read memory that its owner has not written gives garbage in any order.
  if (access.writes) {
    for (const auto& [earlier, made] : block->inherited) {
      if (!clock.includes(earlier.stamp) && earlier.region.meets(access.region)) report(earlier, made, true);
    }
    if (access.region.covers(block->bytes)) {
      block->history.clear();
      block->inherited.clear();
    }
  }
  block->history.add(access, order.host());
  return races;
}

// All later work follows what the host does, so there is no need to remember it.
std::vector<Race> Detector::access_on_host(const Access& access) {
  std::vector<Race> races;
  while (const auto race = peek_on_host(access)) {
    confirm(*race);
    races.push_back(*race);
  }
  return races;
}

std::optional<Race> Detector::peek_on_host(const Access& access) const {
  std::optional<Race> race;
  const Block* block = find(access.region.begin());
  if (block == nullptr || block->memory != Memory::kPinned) return race;
  block->history.each_unordered(access.region, access.writes, order.host(),
                                [&](const Access& earlier) { race = Race{earlier, access, true, block->made}; });
  return race;
}

bool Detector::confirm(const Race& race) {
  if (order.host().includes(race.earlier.stamp)) return false;
  order.synchronize(order.stream(race.earlier.stamp.timeline));
  return true;
}

std::size_t Detector::size() const {
  std::size_t size = segments_.size();
  for (const auto& [begin, segment] : segments_)
    size += segment.block->history.size() + segment.block->inherited.size();
  return size;
}

}  // namespace ranksan::races
