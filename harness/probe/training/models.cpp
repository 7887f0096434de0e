#include "harness/probe/training/models.hpp"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <map>
#include <numeric>
#include <set>

#include "harness/probe/c10d/groups.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/cuda/streams.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/runtime/starvation.hpp"
#include "harness/probe/training/draws.hpp"
#include "harness/probe/training/fingerprints.hpp"
#include "harness/probe/training/non_finite.hpp"
#include "harness/probe/training/samples.hpp"
#include "harness/probe/training/schedule.hpp"
#include "harness/probe/training/values.hpp"

namespace ranksan::probe {
namespace {

struct Model {
  trace::Model description;  ///< As it was last recorded.
  std::shared_ptr<Group> group;
  std::vector<at::Tensor> parameters;  ///< Only DDP's.
  bool seeks_peers = false;
  bool by_start = false;  ///< It is to be inferred so, once a step has shown nothing against that.
  std::atomic<bool> compared = true;
  std::atomic<bool> will_sync = true;
  std::atomic<bool> local_steps = false;
  std::atomic<std::uint32_t> forwards = 0;
  std::atomic<std::uint32_t> gradient_digests = 0;
  std::optional<std::pair<std::uint64_t, std::uint64_t>> streams;
};

struct ModelsState {
  std::mutex mutex;
  std::map<std::uint32_t, std::shared_ptr<Model>> models;
  std::mutex describing;  ///< Held to change a model's description or group.
};

// Two optimizers may step after one backward, and one rank may have more of them than another.
std::atomic<std::uint32_t> updates, updated_backward;
std::atomic<trace::SiteId> last_backward_site;

// Copies, so that no tensor is used or freed under the lock: freeing one can take the GIL.
std::vector<std::shared_ptr<Model>> models(std::uint32_t id = 0) {
  auto& state = immortal<ModelsState>();
  const std::lock_guard lock(state.mutex);
  std::vector<std::shared_ptr<Model>> found;
  for (const auto& [key, model] : state.models) {
    if (id == 0 || id == key) found.push_back(model);
  }
  return found;
}

void record_digest(const Model& model, const std::vector<at::Tensor>& tensors, trace::Digest digest) {
  std::unique_lock lock(immortal<ModelsState>().describing);
  if (tensors.empty() || !model.compared || (model.description.peers.size() < 2 && !model.seeks_peers)) return;
  digest.model = model.description.id;
  if (!digest.gradients) digest.collectives = model.group ? model.group->collectives() : updates.load();
  digest.local_steps = model.local_steps;
  digest.bypassed = !model.parameters.empty() && model.forwards == 0;
  lock.unlock();
  fingerprint_tensors(tensors, [digest](Fingerprints parameters) mutable {
    digest.parameters = std::move(parameters);
    keep(digest.closing || digest.gradients ? 0 : digest.backwards, digest);
  });
}

/// Completes the descriptions with what the last step's collectives showed.
void learn_from_traffic(const std::vector<std::shared_ptr<Model>>& all) {
  const auto [carrier, local_update, exchanges, scatters] = with_traffic([](Traffic& it) {
    it.settle();
    return std::tuple(it.gradient_group(), it.had_local_update(), it.exchanges_activations(), it.scatters_gradients());
  });
  const std::lock_guard lock(immortal<ModelsState>().describing);
  for (const auto& model : all) {
    trace::Model& description = model->description;
    if (description.data_parallel && !description.inferred.empty() && local_update) model->local_steps = true;
    const bool sought = model->seeks_peers;
    if (sought) {
      if (carrier == 0 || !(model->group = find_group(carrier))) continue;
      description.peers = model->group->description().ranks;
      model->seeks_peers = false;
    }
    // One number, such as a contrastive loss's temperature, is neither an expert nor a shard.
    const bool may_be_split = (exchanges || (sought && scatters)) &&
                              std::ranges::any_of(description.sizes, [](std::uint64_t size) { return size > 1; });
    const bool by_start = std::exchange(model->by_start, false) && !may_be_split;
    if (by_start) description.inferred = trace::Model::kByStart;
    if (sought || by_start) record(description);
  }
}

void compare_streams(Model& model, trace::SiteId site) {
  std::optional<trace::GradientStream> found;
  for (std::size_t i = 0; i < model.parameters.size(); ++i) {
    const at::Tensor& parameter = model.parameters[i];
    if (!parameter.is_cuda() || !parameter.requires_grad()) continue;
    // Making or keeping the node would itself cause the mismatch.
    const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(parameter);
    const auto stream = accumulator ? accumulator->stream() : std::nullopt;
    if (!stream) continue;
    const trace::GradientStream streams{model.description.id, model.description.parameters[i],
                                        handle_of_current_stream(stream->device_index()), handle_of(*stream), site};
    if (!found || streams.forward_stream != streams.accumulate_stream) found = streams;
    if (streams.forward_stream != streams.accumulate_stream) break;
  }
  if (found && model.streams != std::pair(found->forward_stream, found->accumulate_stream)) {
    model.streams = {found->forward_stream, found->accumulate_stream};
    record(*found);
  }
}

// Python finds the weights itself, also those that have no wrapper.
void offer_weights(non_finite::Moment moment) {
  if (python_frames() != nullptr || !non_finite::wants_weights(moment)) return;
  std::vector<std::string> names;
  std::vector<at::Tensor> weights;
  for (const auto& model : models()) {
    std::ranges::copy(model->parameters, std::back_inserter(weights));
    std::copy_n(model->description.parameters.begin(), model->parameters.size(), std::back_inserter(names));
  }
  if (!weights.empty()) non_finite::look_at_weights(moment, std::move(names), weights);
}

}  // namespace

void add_model(trace::Model description, const std::string& group, std::vector<at::Tensor> parameters) {
  const auto model = std::make_shared<Model>();
  std::set<int> devices;
  for (const at::Tensor& parameter : parameters) {
    description.sizes.push_back(parameter.numel());
    if (parameter.is_cuda()) devices.insert(parameter.get_device());
  }
  for (const int device : devices) record_gpu(device);
  description.devices.assign(devices.begin(), devices.end());
  if (description.wrapper == "DDP") model->parameters = std::move(parameters);

  model->group = find_group(group);
  if (description.peers.empty() && model->group) description.peers = model->group->description().ranks;
  model->seeks_peers = description.peers.empty() && group.empty();
  if (model->seeks_peers) description.peers = {own_rank()};
  // Among data-parallel ranks, parameters that begin equal may yet be experts or shards.
  model->by_start = description.data_parallel && description.inferred == trace::Model::kByStart;
  if (model->by_start) description.inferred = trace::Model::kByTraining;
  record(model->description = description);
  record_digest(*model, model->parameters, {.site = description.site});

  auto& state = immortal<ModelsState>();
  const std::lock_guard lock(state.mutex);
  state.models.emplace(description.id, model);
}

void remove_model(std::uint32_t model) {
  const auto freed_after_unlocking = models(model);
  auto& state = immortal<ModelsState>();
  const std::lock_guard lock(state.mutex);
  state.models.erase(model);
}

bool has_models() { return !models().empty(); }

void stop_comparing(std::uint32_t id) {
  for (const auto& model : models(id)) {
    const std::lock_guard lock(immortal<ModelsState>().describing);
    model->compared = false;
    trace::Model description = model->description;
    description.parameters = {};
    description.sizes = {};
    record(description);
  }
}

void take_digest(std::uint32_t id, const std::vector<at::Tensor>& parameters) {
  for (const auto& model : models(id))
    record_digest(*model, parameters, {.backwards = progress().backwards, .site = last_backward_site});
}

void take_gradient_digest(std::uint32_t id, const std::vector<at::Tensor>& gradients) {
  for (const auto& model : models(id)) {
    record_digest(*model, gradients,
                  {.backwards = progress().backwards, .collectives = ++model->gradient_digests, .gradients = true});
  }
}

void take_closing_digest(std::uint32_t id) {
  offer_weights(non_finite::Moment::kEnd);
  for (const auto& model : models(id))
    record_digest(*model, model->parameters, {.backwards = progress().backwards, .closing = true});
}

std::string last_non_finite_gradient() {
  for (const auto& model : models()) {
    for (std::size_t i = model->parameters.size(); i-- > 0;) {
      const at::Tensor gradient = model->parameters[i].grad();
      if (can_classify(gradient) && gradient.is_cpu() &&
          classify_memory(gradient.const_data_ptr(), gradient.numel(), gradient.scalar_type()) != 0)
        return model->description.parameters[i];
    }
  }
  return "";
}

void end_training() {
  if (progress().backwards == 0) return;
  learn_from_traffic(models());
  end_samples();
  end_schedule();
  updates = updated_backward = 0;
}

SpanId begin_forward(std::uint32_t id, const std::vector<at::Tensor>& inputs, bool will_sync) {
  if (in_backward()) return 0;
  const trace::SiteId site = current_site();
  if (!c10::GradMode::is_enabled()) return begin_span(trace::SpanKind::kEvaluation, site, id);
  const auto elements = std::transform_reduce(inputs.begin(), inputs.end(), std::int64_t{0}, std::plus(),
                                              [](const at::Tensor& it) { return it.defined() ? it.numel() : 0; });
  const SpanId span = begin_span(trace::SpanKind::kForward, site, id, 0, elements);
  for (const auto& model : models(id)) {
    model->will_sync = will_sync;
    if (is_digest_due(++model->forwards)) compare_streams(*model, site);
  }
  sample_forward(id, inputs, site);
  non_finite::look_at_inputs(inputs, site);
  draws::note_batch(inputs);
  return span;
}

SpanId begin_backward(const at::Tensor& loss) {
  if (in_backward()) return 0;
  const trace::SiteId site = last_backward_site = current_site();
  const auto all = models();
  if (progress().backwards > 0) learn_from_traffic(all);
  const auto fed = std::ranges::find_if(all, [](const auto& it) { return it->description.data_parallel; });
  sample_backward(wants_samples() ? loss : at::Tensor(), fed != all.end() ? (*fed)->description.id : 0, site);
  // Now the last update is complete on every rank, however the optimizer shares its work, and
  // whether or not the forward went through the wrapper.
  if (const std::uint32_t step = progress().backwards + 1; is_digest_due(step)) {
    for (const auto& model : all) record_digest(*model, model->parameters, {.backwards = step, .site = site});
  }
  draws::end_step();
  non_finite::begin_backward(loss, site);
  const SpanId span = begin_span(trace::SpanKind::kBackward, site, 0, 0, starvation());
  offer_weights(non_finite::Moment::kBackwardBegan);
  return span;
}

SpanId begin_optimizer_step() {
  const trace::SiteId site = current_site();
  for (const auto& model : models()) {
    if (!model->will_sync) model->local_steps = true;
  }
  if (const std::uint32_t backward = progress().backwards; updated_backward.exchange(backward) != backward) {
    ++updates;
    with_traffic([](Traffic& traffic) { traffic.note_update(); });
    sample_update();
    non_finite::note_update(site);
  }
  return begin_span(trace::SpanKind::kOptimizer, site);
}

}  // namespace ranksan::probe
