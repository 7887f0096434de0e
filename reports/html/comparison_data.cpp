// A comparison's heat map and loss curves, with layers and steps merged until they fit on a screen.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "reports/html/data.hpp"
#include "reports/wording.hpp"

namespace ranksan::reports {
namespace {

constexpr std::size_t kMostTensorRows = 48, kMostStepColumns = 64, kMostPoints = 512;

std::size_t merged(std::size_t count, std::size_t most) { return std::max<std::size_t>((count + most - 1) / most, 1); }

Json curve(const std::vector<double>& losses, std::size_t stride) {
  Json points = Json::array();
  for (std::size_t i = 0; i < losses.size(); i += stride) {
    if (std::isfinite(losses[i])) points.push_back({i + 1, losses[i]});
  }
  return points;
}

}  // namespace

Json comparison_data(const findings::Comparison& comparison) {
  const auto& [layers, steps] = std::tie(comparison.layers, comparison.steps);
  const std::size_t height = merged(layers.size(), kMostTensorRows), width = merged(steps.size(), kMostStepColumns);
  Json columns = Json::array(), rows = Json::array();
  for (std::size_t first = 0; first < steps.size(); first += width) {
    const auto own = std::span(steps).subspan(first, std::min(width, steps.size() - first));
    columns.push_back({{"first", first + 1},
                       {"last", first + own.size()},
                       {"conclusive", std::ranges::any_of(own, &findings::Comparison::Step::conclusive)}});
  }
  for (std::size_t first = 0; first < layers.size(); first += height) {
    const std::size_t last = std::min(first + height, layers.size()) - 1;
    // NaN becomes null.
    std::vector<float> worst(columns.size(), NAN);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      if (steps[step].conclusive != columns[step / width]["conclusive"]) continue;
      for (std::size_t layer = first; layer <= last; ++layer)
        worst[step / width] = std::fmax(worst[step / width], steps[step].errors.at(layer));
    }
    rows.push_back(
        {{"name", shown(first == last ? layers[first] : fmt::format("{} to {}", layers[first], layers[last]), 200)},
         {"errors", worst}});
  }
  const std::size_t stride =
      merged(std::max(comparison.losses.size(), comparison.reference_losses.size()), kMostPoints);
  std::vector<std::string> words;
  for (const std::string& word : comparison.reference) words.push_back(shell_word(word));
  return {{"reference", shown(fmt::to_string(fmt::join(words, " ")))},
          {"divergence", comparison.divergence},
          {"conclusiveTo", comparison.conclusive_to},
          {"notes", shown(comparison.notes)},
          {"columns", columns},
          {"rows", rows},
          {"losses", curve(comparison.losses, stride)},
          {"referenceLosses", curve(comparison.reference_losses, stride)}};
}

}  // namespace ranksan::reports
