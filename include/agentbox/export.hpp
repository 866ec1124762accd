#pragma once

#define AGENTBOX_API __attribute__((visibility("default")))
