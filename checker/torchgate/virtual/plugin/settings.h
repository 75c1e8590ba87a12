// What `environ.py` tells the plugin.
#pragma once

#include <cstdlib>
#include <string>

#include "pjrt.h"

namespace torchgate {

inline std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value ? value : "";
}

inline std::string setting(const std::string& name) {
  std::string full_name = "TORCHGATE_TPU_" + name;
  if (!std::getenv(full_name.c_str()))
    throw Failure{kFailedPrecondition, full_name + " is not set"};
  return variable(full_name);
}

}  // namespace torchgate
