// What the parts of the plugin share. PJRT leaves these types for a plugin to define.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pjrt_c_api.h"

struct PJRT_Error {
  PJRT_Error_Code code;
  std::string message;
};

// Nothing is ever pending, so every event has happened.
struct PJRT_Event {};

// A buffer is a shape. A small upload keeps its bytes, and any other repeats one element.
struct PJRT_Buffer {
  PJRT_Buffer_Type type;
  std::vector<int64_t> dims;
  uint64_t element = 0;
  std::string bytes;
  PJRT_Device* device = nullptr;
  std::vector<int64_t> minor_to_major;
  // In the log, or 0 if the log leaves this buffer out.
  uint64_t number = 0;
  bool deleted = false;
};

extern PJRT_Api api;
#define IMPLEMENT(call, ...) \
  api.PJRT_##call = [](PJRT_##call##_Args* a) -> PJRT_Error* { __VA_ARGS__; return nullptr; }

void implement_client();
void implement_buffers();
void implement_executables();

const std::vector<PJRT_Device*>& addressable_devices();
PJRT_Device* device_of(PJRT_Memory* memory);
PJRT_Memory* memory_of(PJRT_Device* device);

PJRT_Buffer_Type type_named(const std::string& name);
PJRT_Buffer* place(const PJRT_Buffer& shape, PJRT_Device* device, bool logged);
int64_t bytes_in_use();
void record(const std::string& line);
