#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "io/file_system.h"

namespace tensorgraft {

struct ObjectInfo {
  FileType type = FileType::missing;
  std::uint64_t size = 0;
  /// Changes with the content. Empty when the store does not tell.
  std::string version{};
  /// Whether Store::fetch() fails rather than yield another version.
  bool is_pinned = false;
};

/// The objects of a directory, by name. Names without their info mean that the listing may be
/// incomplete, as the links of a web page are.
using Listing = std::map<std::string, std::optional<ObjectInfo>>;

/// A request under way. Dropping it gives the request up.
class Request {
 public:
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  /// The bytes of the answer, which live as long as the request. Throws when it failed, or when
  /// the thread's CancellationScope does. Any thread may call it.
  Bytes await();

 private:
  virtual std::optional<Bytes> wait(std::chrono::milliseconds longest) = 0;
};

/// A new object on its way up, which no reader sees yet. Dropping it unfinished discards it.
class Upload {
 public:
  Upload() = default;
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  virtual ~Upload() = default;

  /// Appends a copy of `part`.
  virtual std::unique_ptr<Request> send(Bytes part) = 0;
  /// Once all parts have arrived. With the ticket, any process can publish the object.
  virtual std::string finish() = 0;
};

/// An ObjectInfo::version, or nothing where there is no object. The empty one matches any object.
using ObjectVersion = std::optional<std::string>;

/// The publication or the removal of one object.
struct ObjectChange {
  std::string object;
  /// From Upload::finish(). A removal has none.
  std::string ticket;
  /// What the change may replace or remove.
  ObjectVersion expected;
};

enum class UploadState : std::uint8_t { waiting, published, lost };

/// All that tensorgraft asks of object stores; the Python package provides it, through fsspec.
/// Any thread may call it. It retries what is worth retrying, and throws Errors without secrets.
/// `scratch` is a directory for stores that can hide an unfinished object in no other way.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  /// Unless `is_named` by the user, what we may not see counts as missing: a store that hides its
  /// names answers so to every guess.
  virtual ObjectInfo info(const std::string& url, bool is_named) = 0;
  /// Empty when the store cannot or may not list it.
  virtual std::optional<Listing> list(const std::string& url) = 0;
  /// Yields exactly that range.
  virtual std::unique_ptr<Request> fetch(const std::string& url, const ObjectInfo& info,
                                         std::uint64_t offset, std::uint64_t size) = 0;

  virtual std::unique_ptr<Upload> upload(const std::string& url, const std::string& scratch) = 0;
  /// One for each change. An upload counts as published only while the object has its content.
  virtual std::vector<UploadState> examine(const std::vector<ObjectChange>& changes,
                                           const std::string& scratch) = 0;
  virtual void discard(const std::vector<ObjectChange>& changes, const std::string& scratch) = 0;
  /// Discards all that anyone has staged for these URLs, and all in `scratch` but the object
  /// `kept`.
  virtual void sweep(const std::vector<std::string>& urls, const std::string& scratch,
                     const std::string& kept) = 0;
  /// Writes a small object in one step.
  virtual void put(const std::string& url, Bytes bytes) = 0;

  // These throw already_exists rather than touch an object that is not the expected one. The store
  // itself tests that, where it has conditional writes; elsewhere it is looked up just before.

  /// put(), where there is no object yet.
  virtual void create(const std::string& url, Bytes bytes, const std::string& scratch) = 0;
  /// Each object appears in one step. May be repeated.
  virtual void publish(const std::vector<ObjectChange>& changes, const std::string& scratch) = 0;
  /// Those that are missing are no error. A subfolder of the output goes with its last file.
  virtual void remove(const std::vector<ObjectChange>& changes, const std::string& scratch) = 0;
};

/// `store` must never be destroyed.
void install_store(Store& store);
/// Throws unimplemented when none is installed.
Store& installed_store();

}  // namespace tensorgraft
