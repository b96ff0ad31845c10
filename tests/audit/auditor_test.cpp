#include "audit/auditor.h"

#include <gtest/gtest.h>

#include "audit/rendering.h"

namespace tensorgraft {
namespace {

using Words = std::vector<std::string>;

Auditor audited(const Words& accept) {
  Auditor auditor(accept);
  auditor.add({"piece", {"a.w", "b.w"}, "they are parts"},
              {{"--drop x"}, "Are they whole?", {{{accept_flag("piece", "*.w")}, "if so"}}});
  auditor.add({"companion", {}, "about the job"});
  return auditor;
}

TEST(Auditor, AGlobClosesACheckForItsTensorsOnly) {
  const Audit audit = audited({"piece=a.*", "companion=*"}).audit();
  ASSERT_EQ(audit.checks.size(), 2);
  EXPECT_EQ(audit.checks[0].tensors, Words{"b.w"});
  EXPECT_EQ(audit.choices.at(0).tensors, Words{"b.w"});
  EXPECT_EQ(audit.suggestions, Words{"--drop x"});
}

TEST(Auditor, AdviceGoesWithItsCheck) {
  const Auditor auditor = audited({"piece=a.*", "piece=b.*", "companion"});
  EXPECT_EQ(audit_text(auditor.audit(), false), "");
  EXPECT_NO_THROW(auditor.require_closed());
  EXPECT_THROW(audited({"piece"}).require_closed(), CheckError);
}

TEST(Auditor, TextHasChecksThenSuggestionsThenChoices) {
  EXPECT_EQ(audit_text(audited({"companion"}).audit(), false),
            "check piece: they are parts\n  'a.w', 'b.w'\nTo settle this, add:\n  --drop x\n"
            "choose: Are they whole?\n  'a.w', 'b.w'\n  --accept 'piece=*.w'\n      if so\n");
}

}  // namespace
}  // namespace tensorgraft
