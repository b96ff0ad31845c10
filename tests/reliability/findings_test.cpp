// Replays what the fuzzers once found. A file's name starts with its target.

#include <gtest/gtest.h>

#include "io/path.h"
#include "targets.h"

namespace tensorgraft {
namespace {

TEST(Findings, StayFixed) {
  const Path folder(TENSORGRAFT_FINDINGS);
  ASSERT_FALSE(folder.list().empty());
  for (const std::string& name : folder.list()) {
    const SourcePtr file = folder.child(name).open();
    const fuzz::Target target = fuzz::target_named(name.substr(0, name.find('-')));
    EXPECT_NO_THROW(target(file->read_string(0, file->size()))) << name;
  }
}

}  // namespace
}  // namespace tensorgraft
