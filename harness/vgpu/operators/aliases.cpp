#include "aliases.hpp"

#include <c10/core/CPUAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "../services.hpp"
#include "layouts.hpp"

namespace ranksan::vgpu {
namespace {

// Lists of hundreds of tensors would make the search for repeats quadratic, and their kernels take
// the tensors one by one.
constexpr size_t kRepeatWindow = 16;

// Most allocations this small are a kernel's temporary scalars, which a GPU would not allocate at all.
// The few that are results get copied.
constexpr size_t kScalarBytes = 8;

thread_local bool allocating_on_device = false;
c10::Allocator* host_allocator = nullptr;

c10::Allocator& device_allocator() { return *c10::cuda::CUDACachingAllocator::get(); }

class RoutingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (!allocating_on_device || size <= kScalarBytes) return host_allocator->allocate(size);
    c10::DataPtr memory = device_allocator().allocate(size);
    memory.unsafe_set_device(c10::kCPU);
    return memory;
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return
        [](void* memory) { (is_device_memory(memory) ? device_allocator() : *host_allocator).raw_deallocate(memory); };
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }
};

c10::Storage alias_storage(const c10::Storage& storage) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), c10::DataPtr(const_cast<void*>(storage.data()), c10::kCPU),
          c10::GetCPUAllocator(), storage.resizable()};
}

c10::DataPtr take_memory(const c10::Storage& host, c10::Device device) {
  if (host.data_ptr().get_deleter() == device_allocator().raw_deleter()) {
    c10::DataPtr memory = host.set_data_ptr(c10::DataPtr(host.mutable_data(), c10::kCPU));
    memory.unsafe_set_device(device);
    return memory;
  }
  c10::DataPtr memory = device_allocator().allocate(host.nbytes());
  if (host.nbytes() > 0) std::memcpy(memory.get(), host.data(), host.nbytes());
  return memory;
}

bool is_tensor_list(const c10::IValue& value) {
  return value.isList() && (value.isTensorList() || value.isOptionalTensorList());
}

}  // namespace

void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (is_tensor_list(value)) {
    for (const c10::IValue& element : value.toListRef()) for_each_tensor(element, visit);
  }
}

void replace_tensors(c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = replace(value.toTensor());
  } else if (is_tensor_list(value)) {
    // The old list may be the caller's own.
    c10::impl::GenericList replaced(value.toList().elementType());
    replaced.reserve(value.toListRef().size());
    for (c10::IValue element : value.toListRef()) {
      replace_tensors(element, replace);
      replaced.push_back(std::move(element));
    }
    value = replaced;
  }
}

at::Tensor tensor_like(const at::Tensor& model, c10::Storage storage, int64_t storage_offset) {
  const c10::DispatchKeySet keys(storage.device_type() == c10::kCPU ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  impl->set_sizes_and_strides(model.sizes(), model.strides(), storage_offset);
  if (model.is_conj()) impl->_set_conj(true);
  if (model.is_neg()) impl->_set_neg(true);
  return at::Tensor(std::move(impl));
}

at::Tensor host_alias(const at::Tensor& tensor) {
  return tensor_like(tensor, alias_storage(tensor.storage()), tensor.storage_offset());
}

at::Tensor Aliases::to_host(const at::Tensor& tensor, bool written) {
  if (has_parts(tensor)) {
    const auto known = std::ranges::find_if(with_parts_, [&](const Pair& pair) { return pair.device.is_same(tensor); });
    at::Tensor host = with_parts_replaced(tensor, [&](const at::Tensor& part) { return to_host(part, written); });
    if (known == with_parts_.end()) return with_parts_.emplace_back(Pair{tensor, std::move(host), written}).host;
    known->written |= written;
    return known->host;
  }
  const Pair* same_storage = nullptr;
  for (Pair& pair : std::span(dense_).last(std::min(dense_.size(), kRepeatWindow))) {
    if (pair.device.is_same(tensor)) {
      pair.written |= written;
      return pair.host;
    }
    if (pair.device.storage().is_alias_of(tensor.storage())) same_storage = &pair;
  }
  at::Tensor host =
      same_storage ? tensor_like(tensor, same_storage->host.storage(), tensor.storage_offset()) : host_alias(tensor);
  return dense_.emplace_back(Pair{tensor, std::move(host), written}).host;
}

void Aliases::write_back() {
  for (const auto& [tensor, host, written] : dense_) {
    if (!written) continue;
    if (host.storage().data() != tensor.storage().data()) {
      tensor.storage().set_data_ptr_noswap(take_memory(host.storage(), tensor.device()));
      tensor.storage().set_nbytes(host.storage().nbytes());
    }
    if (host.sizes() != tensor.sizes() || host.strides() != tensor.strides() ||
        host.storage_offset() != tensor.storage_offset()) {
      tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    }
    if (host.is_conj() != tensor.is_conj()) tensor._set_conj(host.is_conj());
  }
  for (const Pair& pair : with_parts_) {
    if (!pair.written) continue;
    const c10::Device device = pair.device.device();
    assign_parts(pair.device,
                 with_parts_replaced(pair.host, [&](const at::Tensor& part) { return to_device(part, device); }));
  }
}

at::Tensor Aliases::to_device(const at::Tensor& result, c10::Device device) {
  if (has_parts(result)) {
    const auto known = std::ranges::find_if(with_parts_, [&](const Pair& pair) { return pair.host.is_same(result); });
    if (known != with_parts_.end()) return known->device;
    return with_parts_replaced(result, [&](const at::Tensor& part) { return to_device(part, device); });
  }
  c10::Storage storage;
  // A result with one user, on a storage with one user, is new.
  if (result.storage().use_count() > 1 || result.use_count() > 1) {
    for (const Pair& pair : dense_) {
      if (pair.host.is_same(result)) return pair.device;
      if (pair.host.storage().is_alias_of(result.storage())) storage = pair.device.storage();
    }
  }
  if (!storage) {
    storage = c10::Storage(c10::Storage::use_byte_size_t(), result.storage().nbytes(),
                           take_memory(result.storage(), device), &device_allocator(), true);
  }
  return dense_.emplace_back(Pair{tensor_like(result, std::move(storage), result.storage_offset()), result}).device;
}

AllocateOnDevice::AllocateOnDevice() : before_(std::exchange(allocating_on_device, true)) {}
AllocateOnDevice::~AllocateOnDevice() { allocating_on_device = before_; }

void AllocateOnDevice::install() {
  host_allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new RoutingAllocator);
}

}  // namespace ranksan::vgpu
