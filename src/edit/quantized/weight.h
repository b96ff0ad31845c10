#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "edit/quantized/scheme.h"
#include "tensor/expression/expression.h"

namespace tensorgraft::quantized_weights {

/// One quantized weight, as the functions of families.h see it. Its "tables" are the tensors that
/// decoding it takes: scales, zero points, group indices and so on.
class Weight {
 public:
  /// The arguments must outlive it.
  Weight(const Entry& entry, std::span<const Entry* const> tables, const Scheme& scheme,
         DType dtype, Overflow overflow);

  const Tensor& stored() const { return entry_.tensor; }
  const Scheme& scheme() const { return scheme_; }
  /// For errors that arise when the values are read.
  const SharedText& name() const { return entry_.origin; }
  /// Whether its name has this ending, or had it before the edits.
  bool is_stored_as(std::string_view ending) const {
    return entry_.name.ends_with(ending) || entry_.origin.view().ends_with(ending);
  }

  /// A table is known by its Entry::slot, the ending of its name in checkpoint/naming.h.
  bool has(std::string_view ending) const;
  /// The first of these tables that the weight has, or null. It then counts as used.
  const Tensor* find(std::initializer_list<std::string_view> endings);
  /// As find(), but throws not_found.
  const Tensor& at(std::initializer_list<std::string_view> endings);
  /// Throws unimplemented for a table that was never asked for, since it may change the values.
  void require_all_used() const;

  /// Throws unless the method is one of these. "" stands for files that name none.
  void require_method(std::initializer_list<std::string_view> methods) const;
  /// Whether the float model stores the matrix as [inputs, outputs], as GPT-2's Conv1D does.
  bool is_conv1d() const;

  /// The values in the dtype that was asked for.
  Tensor rounded(const Expression& values) const;

 private:
  const Entry& entry_;
  std::span<const Entry* const> tables_;
  std::vector<const Entry*> unused_;
  const Scheme& scheme_;
  DType dtype_;
  Overflow overflow_;
};

}  // namespace tensorgraft::quantized_weights
