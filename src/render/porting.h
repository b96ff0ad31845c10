#pragma once

#include <string>

#include "port/port.h"

namespace tensorgraft {

/// A verdict, a table of the layers, and the cause. A long table keeps the rows around the first
/// fault and a sample of the others.
std::string render_comparison(const porting::Comparison& comparison);
/// A page with the error by depth and every row. It has no script and loads nothing.
std::string render_comparison_page(const porting::Comparison& comparison);

std::string render_port(const porting::Port& port);
/// The rules under the same summary, as comments.
std::string render_port_rules(const porting::Port& port);

const char* name_of(porting::ComparedLayer::Status status);

}  // namespace tensorgraft
