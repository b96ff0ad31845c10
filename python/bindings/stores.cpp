// The core's Store, as the package tensorgraft._stores provides it.

#include <atomic>

#include "base/url.h"
#include "callbacks.h"
#include "io/remote/store.h"

namespace tensorgraft::python {
namespace {

using SharedObject = std::shared_ptr<const nb::object>;

nb::bytes copy_of(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

/// A _stores._Request of a buffer, or of None.
class PythonRequest final : public Request {
 public:
  explicit PythonRequest(nb::object request) : request_(shared(std::move(request))) {}

  ~PythonRequest() override {
    if (answer_ == nullptr) in_python_if_possible([&] { request_->attr("cancel")(); });
  }

 private:
  std::optional<Bytes> wait(std::chrono::milliseconds longest) override {
    if (answer_ == nullptr) in_python([&] { ask(std::chrono::duration<double>(longest).count()); });
    const Bytes* answer = answer_;
    return answer != nullptr ? std::optional(*answer) : std::nullopt;
  }

  void ask(double seconds) {
    const nb::object result = request_->attr("answer")(seconds);
    if (result.is_none() || answer_ != nullptr) return;
    // The request keeps its result alive.
    const auto buffer = nb::cast<nb::bytearray>(result);
    bytes_ = {static_cast<const std::byte*>(buffer.data()), buffer.size()};
    answer_ = &bytes_;
  }

  SharedObject request_;
  Bytes bytes_;
  /// Once it is set, reading takes no GIL.
  std::atomic<const Bytes*> answer_ = nullptr;
};

class PythonUpload final : public Upload {
 public:
  explicit PythonUpload(nb::object upload) : upload_(shared(std::move(upload))) {}

  ~PythonUpload() override {
    if (!is_finished_) in_python_if_possible([&] { upload_->attr("abort")(); });
  }

  std::unique_ptr<Request> send(Bytes part) override {
    return in_python(
        [&] { return std::make_unique<PythonRequest>(upload_->attr("send")(copy_of(part))); });
  }

  std::string finish() override {
    std::string ticket =
        in_python([&] { return nb::cast<std::string>(upload_->attr("finish")()); });
    is_finished_ = true;
    return ticket;
  }

 private:
  SharedObject upload_;
  bool is_finished_ = false;
};

/// Whether it is a directory, its size, its version, and whether reads are pinned to that.
using InfoRow = std::tuple<bool, std::uint64_t, std::string, bool>;

std::optional<ObjectInfo> info_of(const std::optional<InfoRow>& row) {
  if (!row) return std::nullopt;
  const auto& [is_directory, size, version, is_pinned] = *row;
  return ObjectInfo{is_directory ? FileType::directory : FileType::file, size, version, is_pinned};
}

using ChangeRows = std::vector<std::tuple<std::string, std::string, ObjectVersion>>;

ChangeRows rows_of(const std::vector<ObjectChange>& changes) {
  ChangeRows rows;
  for (const auto& [url, ticket, expected] : changes) rows.emplace_back(url, ticket, expected);
  return rows;
}

class PythonStore final : public Store {
 public:
  ObjectInfo info(const std::string& url, bool is_named) override {
    return info_of(call<std::optional<InfoRow>>("info", url, is_named)).value_or(ObjectInfo());
  }

  std::optional<Listing> list(const std::string& url) override {
    const auto rows =
        call<std::optional<std::map<std::string, std::optional<InfoRow>>>>("listing", url);
    if (!rows) return std::nullopt;
    Listing listing;
    for (const auto& [name, row] : *rows) listing.emplace(name, info_of(row));
    return listing;
  }

  std::unique_ptr<Request> fetch(const std::string& url, const ObjectInfo& info,
                                 std::uint64_t offset, std::uint64_t size) override {
    return in_python([&] {
      const InfoRow row{false, info.size, info.version, info.is_pinned};
      return std::make_unique<PythonRequest>(function("fetch")(url, row, offset, size));
    });
  }

  std::unique_ptr<Upload> upload(const std::string& url, const std::string& scratch) override {
    return in_python(
        [&] { return std::make_unique<PythonUpload>(function("upload")(url, scratch)); });
  }

  std::vector<UploadState> examine(const std::vector<ObjectChange>& changes,
                                   const std::string& scratch) override {
    std::vector<UploadState> states;
    for (const int state : call<std::vector<int>>("examine", rows_of(changes), scratch))
      states.push_back(static_cast<UploadState>(state));
    return states;
  }

  void discard(const std::vector<ObjectChange>& changes, const std::string& scratch) override {
    call("discard", rows_of(changes), scratch);
  }

  void sweep(const std::vector<std::string>& urls, const std::string& scratch,
             const std::string& kept) override {
    call("sweep", urls, scratch, kept);
  }

  void put(const std::string& url, Bytes bytes) override {
    in_python([&] { function("put")(url, copy_of(bytes)); });
  }

  void create(const std::string& url, Bytes bytes, const std::string& scratch) override {
    in_python([&] { function("create")(url, copy_of(bytes), scratch); });
  }

  void publish(const std::vector<ObjectChange>& changes, const std::string& scratch) override {
    call("publish", rows_of(changes), scratch);
  }

  void remove(const std::vector<ObjectChange>& changes, const std::string& scratch) override {
    call("remove", rows_of(changes), scratch);
  }

 private:
  /// Imported on first use, so that local work never waits for it.
  static nb::object function(const char* name) {
    return nb::module_::import_("tensorgraft._stores").attr(name);
  }

  template <typename Result = void, typename... Arguments>
  static Result call(const char* name, const Arguments&... arguments) {
    return in_python([&] {
      const nb::object result = function(name)(arguments...);
      if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    });
  }
};

}  // namespace

void bind_stores(nb::module_& module) {
  static auto* const store = new PythonStore;
  install_store(*store);
  module.def("is_url", [](const std::string& text) { return is_url(text); });
  module.def("split_url", [](const std::string& url) {
    const SplitUrl split(url);
    return std::tuple(split.shown, split.login, split.tail);
  });
  module.def("without_credentials",
             [](const std::string& message) { return without_credentials(message); });
}

}  // namespace tensorgraft::python
