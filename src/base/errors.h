#pragma once

#include <string>
#include <string_view>

#include "base/format.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// Makes errors of one kind from a format string: `throw data_loss("ends at byte {}", size)`.
struct ErrorMaker {
  ErrorKind kind;

  template <typename... Args>
  Error operator()(fmt::format_string<const Args&...> pattern, const Args&... arguments) const {
    return {kind, format_arguments(pattern, fmt::make_format_args(arguments...))};
  }
};

inline constexpr ErrorMaker not_found{ErrorKind::not_found};
inline constexpr ErrorMaker invalid_argument{ErrorKind::invalid_argument};
inline constexpr ErrorMaker data_loss{ErrorKind::data_loss};
inline constexpr ErrorMaker unimplemented{ErrorKind::unimplemented};
inline constexpr ErrorMaker limit_exceeded{ErrorKind::limit_exceeded};
inline constexpr ErrorMaker already_exists{ErrorKind::already_exists};
inline constexpr ErrorMaker io_error{ErrorKind::io};
inline constexpr ErrorMaker internal_error{ErrorKind::internal};

/// Runs `body`, naming `file` in any error that names none.
template <typename Body>
decltype(auto) within_file(std::string_view file, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    error.in_file(std::string(file));
    throw;
  }
}

/// Runs `body`, naming `tensor` in any error that names none.
template <typename Body>
decltype(auto) within_tensor(std::string_view tensor, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    if (!tensor.empty()) error.in_tensor(std::string(tensor));
    throw;
  }
}

}  // namespace tensorgraft
