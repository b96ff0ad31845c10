#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensor/impl.h"

namespace tensorgraft::torch {

/// A sparse tensor, which reads as its dense form. A job that reads it holds its indices and values
/// in memory; one that copies it from torch to torch streams them as they are.
class SparseTensor final : public TensorImpl {
 public:
  static constexpr std::string_view coo = "torch.sparse_coo";

  struct Parts {
    std::string layout;
    /// For COO, indices and values. Else compressed indices, plain indices and values.
    std::vector<Tensor> tensors;
    bool is_coalesced = false;
  };

  /// The reads of an oversized one are counted: see formats/expansion.h.
  SparseTensor(Shape shape, Parts parts, bool is_oversized = false);

  const Parts& parts() const { return parts_; }

  bool has_values() const override { return parts_.tensors.back().has_values(); }
  void for_each_extent(const ExtentVisitor& visit) const override {
    for (const Tensor& part : parts_.tensors) part.impl().for_each_extent(visit);
  }
  void read(const Box& box, const Window& out, Worker& worker) const override;

 private:
  Parts parts_;
  bool is_oversized_;
};

/// Null for a dense tensor.
inline const SparseTensor* as_sparse(const Tensor& tensor) {
  return dynamic_cast<const SparseTensor*>(&tensor.impl());
}

}  // namespace tensorgraft::torch
