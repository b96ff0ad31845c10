#include "tensorgraft/error.h"

#include "base/format.h"
#include "base/text.h"
#include "base/url.h"

namespace tensorgraft {

Error::Error(ErrorKind kind, std::string cause) : kind_(kind), cause_(std::move(cause)) {
  compose();
}

Error& Error::in_file(std::string file) {
  if (file_.empty()) file_ = is_url(file) ? SplitUrl(file).shown : std::move(file);
  return compose();
}

Error& Error::in_tensor(std::string tensor) {
  if (!tensor_) tensor_ = std::move(tensor);
  return compose();
}

Error& Error::at_offset(std::uint64_t offset) {
  if (!offset_) offset_ = offset;
  return compose();
}

Error& Error::with_hint(const std::string& hint) {
  if (!hint.empty()) cause_ += ". " + hint;
  return compose();
}

Error& Error::compose() {
  message_.clear();
  if (!file_.empty()) message_ += printable(file_) + ": ";
  if (tensor_) message_ += formatted("tensor {}: ", in_quotes(*tensor_));
  if (offset_) message_ += formatted("at byte {}: ", *offset_);
  message_ += cause_;
  return *this;
}

}  // namespace tensorgraft
