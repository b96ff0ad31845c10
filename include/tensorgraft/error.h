#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

namespace tensorgraft {

enum class ErrorKind : std::uint8_t {
  not_found,         ///< No such file, checkpoint or tensor.
  invalid_argument,  ///< The request makes no sense for this checkpoint.
  data_loss,         ///< A file is truncated, damaged or not a checkpoint.
  unimplemented,     ///< A valid file or request that tensorgraft does not support.
  limit_exceeded,    ///< Past one of the limits in docs/reference/reliability.md.
  already_exists,    ///< The output exists, or another process is writing it.
  io,                ///< The operating system refused.
  cancelled,
  internal,
};

/// The one exception that the library throws. Branch on kind(), never on the text.
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string cause);

  /// Each adds context unless a layer nearer to the fault already did.
  Error& in_file(std::string file);
  Error& in_tensor(std::string tensor);
  Error& at_offset(std::uint64_t offset);
  /// Appends a sentence, such as the next step, to the cause.
  Error& with_hint(const std::string& hint);

  ErrorKind kind() const { return kind_; }
  const std::string& cause() const { return cause_; }
  /// Empty when unknown.
  const std::string& file() const { return file_; }
  const std::optional<std::string>& tensor() const { return tensor_; }
  std::optional<std::uint64_t> offset() const { return offset_; }

  /// The file, the tensor and the cause in one message.
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  Error& compose();

  ErrorKind kind_;
  std::string cause_;
  std::string file_;
  std::optional<std::string> tensor_;
  std::optional<std::uint64_t> offset_;
  std::string message_;
};

}  // namespace tensorgraft
