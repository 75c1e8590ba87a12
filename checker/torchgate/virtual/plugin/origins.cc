#include "graph.h"
#include "json.h"

namespace torchgate {

size_t Origins::add_frame(size_t caller, Bytes file, int64_t line, Bytes function) {
  auto [entry, added] = known_.try_emplace({caller, std::string(file), line, std::string(function)},
                                           frames_.size() + 1);
  if (added)
    frames_.push_back(json::list(
        {json::number(caller), json::text(file), json::number(line), json::text(function)}));
  return entry->second;
}

std::string Origins::add_instruction(Bytes op_name, size_t stack) {
  instructions_.push_back(json::list({json::text(op_name), json::number(stack)}));
  return '#' + std::to_string(instructions_.size() - 1);
}

std::string Origins::json() const {
  return json::object(
      {{"frames", json::list(frames_)}, {"instructions", json::list(instructions_)}});
}

}  // namespace torchgate
