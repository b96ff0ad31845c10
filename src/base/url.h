#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tensorgraft {

/// The length of `s3://`, `simplecache::s3://` or `file:///`. 0 when `text` is no URL.
std::size_t url_root_length(std::string_view text);

inline bool is_url(std::string_view text) { return url_root_length(text) > 0; }

/// A URL, apart from what may be secret in it. Any other text is all `shown`.
struct SplitUrl {
  explicit SplitUrl(std::string_view url);

  /// A shown URL of the same store, with this one's secrets.
  std::string completed(std::string_view other) const;

  std::string shown;
  /// As in `user:password@`.
  std::string login;
  /// As in `?signature=1`, or the `::s3://bucket/all.zip` that ends a chain of URLs.
  std::string tail;
};

/// `message` with each URL in it as it may be shown.
std::string without_credentials(std::string_view message);

}  // namespace tensorgraft
