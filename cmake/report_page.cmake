# Puts the report's page, with its style and scripts, into the library as a string.
set(report_folder "${PROJECT_SOURCE_DIR}/src/render/report")
file(READ "${report_folder}/page.html" report_page)
foreach(part page.css drawing.js model.js tree.js treemap.js movement.js values.js graft.js main.js)
  file(READ "${report_folder}/${part}" content)
  string(REPLACE "@${part}@" "${content}" report_page "${report_page}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${report_folder}/${part}")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${report_folder}/page.html")

file(CONFIGURE OUTPUT report_page.cpp @ONLY CONTENT [[
#include "render/report/page.h"

const std::string_view tensorgraft::report::page = R"page(@report_page@)page";
]])
target_sources(tensorgraft PRIVATE "${PROJECT_BINARY_DIR}/report_page.cpp")
