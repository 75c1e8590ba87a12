// Writes the JSON that `journal.py` reads.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace torchgate::json {

inline std::string number(int64_t value) { return std::to_string(value); }

inline std::string text(std::string_view value) {
  std::string out = "\"";
  for (unsigned char letter : value) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", letter);
      out += escape;
    } else {
      out += letter;
    }
  }
  return out + '"';
}

inline std::string list(const std::vector<std::string>& items) {
  std::string out;
  for (const std::string& item : items) out += (out.empty() ? "" : ",") + item;
  return '[' + out + ']';
}

inline std::string object(std::initializer_list<std::pair<const char*, std::string>> members) {
  std::string out;
  for (const auto& [name, value] : members)
    out += (out.empty() ? "" : ",") + text(name) + ':' + value;
  return '{' + out + '}';
}

}  // namespace torchgate::json
