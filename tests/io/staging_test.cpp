#include "io/staging.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/errors.h"
#include "support/support.h"

namespace tensorgraft {
namespace {

/// Fails at one of the steps that change the disk. After a crash, all later steps fail too.
class FailingFileSystem final : public FileSystem {
 public:
  FailingFileSystem(int failing_step, bool crashes) : left_(failing_step), crashes_(crashes) {}

  bool has_failed() const { return left_ < 0; }

  FileType type(const std::string& path) override { return real_.type(path); }
  std::vector<std::string> list(const std::string& path) override { return real_.list(path); }
  SourcePtr open(const std::string& path) override { return real_.open(path); }
  std::optional<std::uint64_t> free_space(const std::string& path) override {
    return real_.free_space(path);
  }
  std::unique_ptr<Sink> create(const std::string& path, std::uint64_t size) override {
    return std::make_unique<FailingSink>(step().create(path, size), *this);
  }
  bool make_directory(const std::string& path) override { return step().make_directory(path); }
  void rename(const std::string& from, const std::string& to) override { step().rename(from, to); }
  bool remove(const std::string& path) override { return !fails() && real_.remove(path); }
  void sync_directory(const std::string& /*path*/) override { step(); }
  FileLock try_lock(const std::string& path) override { return step().try_lock(path); }

 private:
  class FailingSink final : public Sink {
   public:
    FailingSink(std::unique_ptr<Sink> real, FailingFileSystem& files)
        : real_(std::move(real)), files_(files) {}

    void write(std::uint64_t offset, Bytes bytes) override {
      files_.step();
      real_->write(offset, bytes);
    }
    void close(bool /*sync*/) override {
      files_.step();
      real_->close(false);
    }

   private:
    std::unique_ptr<Sink> real_;
    FailingFileSystem& files_;
  };

  bool fails() { return --left_ == -1 || (crashes_ && has_failed()); }

  FileSystem& step() {
    if (fails()) throw io_error("injected failure");
    return real_;
  }

  FileSystem& real_ = local_file_system();
  int left_;
  bool crashes_;
};

/// Contents by name. A name tells the stage.
using Files = std::map<std::string, std::string>;

class StagingTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(directory); }

  void start_with(const Files& files) const {
    std::filesystem::remove_all(directory);
    std::filesystem::create_directories(directory);
    for (const auto& [name, content] : files) std::ofstream(directory + name) << content;
  }

  void write(const Files& files, const std::vector<std::string>& old_files,
             FileSystem& file_system = local_file_system()) const {
    Staging staging(Path(directory, file_system), "model", true);
    for (const auto& [name, content] : files) {
      const auto sink = staging.create(name, content.size(), static_cast<Stage>(name[0]));
      sink->write(0, bytes_of(content));
      sink->close(false);
    }
    staging.commit(old_files);
  }

  Files visible() const {
    Files files;
    for (const std::string& name : Path(directory).list()) {
      if (!name.starts_with('.')) std::ifstream(directory + name) >> files[name];
    }
    return files;
  }

  /// Fails each step of a replacement in turn.
  void check_every_failure(const Files& before, const std::vector<std::string>& old_files,
                           const Files& after, bool crashes) const {
    for (int step = 0;; ++step) {
      SCOPED_TRACE(step);
      start_with(before);
      FailingFileSystem file_system(step, crashes);
      const bool succeeded = !failure_of([&] { write(after, old_files, file_system); });
      if (succeeded) {
        EXPECT_EQ(visible(), after);
      }
      if (!file_system.has_failed()) break;
      expect_no_mixture(before, after);

      const bool interrupted = !Staging::interrupted_in(Path(directory)).empty();
      const Files left = visible();
      EXPECT_EQ(Staging::complete(Path(directory + ".model.tensorgraft")), interrupted);
      EXPECT_EQ(visible(), interrupted || left != before ? after : before);
      EXPECT_EQ(Path(directory).list().size(), visible().size());
    }
  }

  void expect_no_mixture(Files before, Files after) const {
    Files files = visible();
    const bool points_at_new = files.contains("pointer") && files["pointer"] == "new";
    EXPECT_EQ(files.erase("pointer"), before.erase("pointer"));
    after.erase("pointer");
    const bool closed = before.size() > 1 && !files.contains("index");
    EXPECT_TRUE(files == after || (!points_at_new && (files == before || closed)));
  }

  const std::string directory = testing::TempDir() + "staging" + std::to_string(::getpid()) + "/";
};

TEST_F(StagingTest, NoFailureLeavesAMixtureOfSeveralFiles) {
  for (const bool crashes : {false, true}) {
    check_every_failure({{"data0", "old"}, {"data1", "old"}, {"index", "old"}, {"pointer", "old"}},
                        {"index", "data0", "data1"},
                        {{"data1", "new"}, {"data2", "new"}, {"index", "new"}, {"pointer", "new"}},
                        crashes);
  }
}

TEST_F(StagingTest, NoFailureLosesASingleFile) {
  for (const bool crashes : {false, true}) {
    check_every_failure({{"data", "old"}}, {"data"}, {{"data", "new"}}, crashes);
  }
}

TEST_F(StagingTest, ShutsOutASecondWriter) {
  const Staging first(Path(directory), "model", false);
  EXPECT_EQ(failure_of([&] { write({{"data", "new"}}, {}); }), ErrorKind::already_exists);
}

TEST_F(StagingTest, RemovesTheDirectoriesItMadeUnlessCommitted) {
  start_with({});
  Staging(Path(directory + "a/b"), "model", false).create("data", 3, Stage::data);
  EXPECT_TRUE(Path(directory).list().empty());
}

}  // namespace
}  // namespace tensorgraft
