#include "features/audit/delivery.hpp"

#include <agentbox/error.hpp>

#include "features/audit/record.hpp"

namespace agentbox::audit {

bool try_record_delivery(const Writer& log, const protocol::Incident& incident, std::string_view to,
                         int tries, const std::string& error) {
    try {
        log.append("delivery", dump({{"call_id", incident.call},
                                     {"incident", incident.id},
                                     {"to", to},
                                     {"delivered", error.empty()},
                                     {"tries", tries},
                                     {"error", error}}));
        return true;
    } catch (const HostError&) {
        return false;
    }
}

}  // namespace agentbox::audit
