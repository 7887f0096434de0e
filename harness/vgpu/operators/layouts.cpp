#include "layouts.hpp"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_sparse_compressed_tensor_unsafe.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_and_tensors.h>

namespace ranksan::vgpu {
namespace {

at::SparseTensorImpl& coordinate(const at::Tensor& tensor) {
  return *static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
}

at::SparseCsrTensorImpl& compressed(const at::Tensor& tensor) {
  return *static_cast<at::SparseCsrTensorImpl*>(tensor.unsafeGetTensorImpl());
}

}  // namespace

at::Tensor with_parts_replaced(const at::Tensor& tensor, c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  if (tensor.is_nested()) {
    const auto& nested = *at::native::get_nested_tensor_impl(tensor);
    return at::detail::make_tensor<at::native::NestedTensorImpl>(replace(nested.get_unsafe_storage_as_tensor()),
                                                                 nested.get_nested_sizes(), nested.get_nested_strides(),
                                                                 nested.get_storage_offsets());
  }
  if (tensor.is_sparse()) {
    const auto& sparse = coordinate(tensor);
    const at::Tensor values = replace(sparse.values());
    return at::_sparse_coo_tensor_with_dims_and_tensors(sparse.sparse_dim(), sparse.dense_dim(), tensor.sizes(),
                                                        replace(sparse.indices()), values,
                                                        values.options().layout(at::kSparse), sparse.coalesced());
  }
  const auto& sparse = compressed(tensor);
  const at::Tensor values = replace(sparse.values());
  return at::_sparse_compressed_tensor_unsafe(replace(sparse.compressed_indices()), replace(sparse.plain_indices()),
                                              values, tensor.sizes(), values.options().layout(tensor.layout()));
}

void assign_parts(const at::Tensor& target, const at::Tensor& source) {
  if (target.is_sparse()) {
    const auto& parts = coordinate(source);
    coordinate(target).raw_resize_(parts.sparse_dim(), parts.dense_dim(), source.sizes());
    coordinate(target).set_indices_and_values_unsafe(parts.indices(), parts.values());
    coordinate(target).set_coalesced(parts.coalesced());
  } else {
    const auto& parts = compressed(source);
    compressed(target).set_member_tensors(parts.compressed_indices(), parts.plain_indices(), parts.values(),
                                          source.sizes());
  }
}

}  // namespace ranksan::vgpu
