-- A Wireshark dissector for Spindrift's channel packets. doc/protocol.md has their format.
--
--   tshark -X lua_script:spindrift.lua -r capture.pcap
--
-- Standard RoCEv2 goes on to Wireshark's own dissector.
local spindrift = Proto("spindrift", "Spindrift channel")

local ROCE_PORT = 4791
local BTH_SIZE, HEADER_SIZE, ICRC_SIZE = 12, 24, 4
local RC, XRC, SRD, TELEMETRY, SACK = 0xc0, 0xe0, 0xf8, 0xfb, 0xfe
local SEQUENCES = 4294967296

local rc_names = {
  [0] = "SEND First", "SEND Middle", "SEND Last", "SEND Last with Immediate", "SEND Only",
  "SEND Only with Immediate", "WRITE First", "WRITE Middle", "WRITE Last",
  "WRITE Last with Immediate", "WRITE Only", "WRITE Only with Immediate", "READ Request",
  "READ Response First", "READ Response Middle", "READ Response Last", "READ Response Only",
  "Acknowledge", "Atomic Acknowledge", "Compare and Swap", "Fetch and Add", "Reserved",
  "SEND Last with Invalidate", "SEND Only with Invalidate",
}
local opcodes = {[SRD] = "SRD", [0xfc] = "Tombstone", [0xfd] = "Probe", [SACK] = "SACK", [0xff] = "Reset"}
for code, name in pairs(rc_names) do
  opcodes[RC + code] = "RC " .. name
  opcodes[XRC + code] = "XRC " .. name
end
local srd_kinds = {
  [0] = "SEND", "SEND with Immediate", "WRITE", "WRITE with Immediate", "READ", "Data", "Answers",
}

local fields = spindrift.fields
local function field(name, kind, ...) fields[name] = ProtoField[kind]("spindrift." .. name, ...) end
field("opcode", "uint8", "Opcode", base.HEX, opcodes)
field("destination", "uint24", "Destination queue pair", base.HEX)
field("psn", "uint24", "PSN, or SRD message")
field("srd_kind", "uint8", "SRD kind", base.DEC, srd_kinds)
field("channel", "uint16", "Channel")
field("order", "uint16", "Deliver after the packet this far back")
field("epoch", "uint32", "Epoch", base.HEX)
field("sequence", "uint32", "Sequence number")
field("probe", "uint32", "Probe number")
field("cumulative", "uint32", "Cumulative acknowledgement")
field("resend", "bool", "Resend", 8, nil, 0x01)
field("answers_probe", "bool", "Answers a probe", 8, nil, 0x02)
field("source", "uint24", "Source queue pair", base.HEX)
field("needless", "uint8", "Needless resends")
field("delay", "uint32", "Acknowledgement delay in ns")
field("marked", "uint32", "Arrived with Congestion Experienced")
field("sack_first", "uint32", "SACK from")
field("sack_last", "uint32", "SACK through")
field("telemetry", "bytes", "Telemetry")
field("body", "bytes", "Body")
field("icrc", "uint32", "ICRC", base.HEX)

--- Of the bits that are set, as pairs of the first and the last.
local function runs_in(bitmap)
  local runs, bytes = {}, bitmap:bytes()
  for index = 0, 8 * bytes:len() - 1 do
    -- Words are big-endian, and count from their least significant bit.
    local byte = bytes:get_index(8 * math.floor(index / 64) + 7 - math.floor(index % 64 / 8))
    if math.floor(byte / 2 ^ (index % 8)) % 2 == 1 then
      if #runs > 0 and runs[#runs][2] == index - 1 then
        runs[#runs][2] = index
      else
        runs[#runs + 1] = {index, index}
      end
    end
  end
  return runs
end

local function dissect_sack(body, cumulative, tree)
  if body:len() < 4 then return "" end
  local marks, words = body(0, 2):uint(), body(2, 2):uint()
  if body:len() < 4 + 4 * marks + 8 * words then return " [cut short]" end
  for index = 0, marks - 1 do tree:add(fields.marked, body(4 + 4 * index, 4)) end
  if words == 0 then return "" end
  local bitmap, summary = body(4 + 4 * marks, 8 * words), ""
  for _, run in ipairs(runs_in(bitmap)) do
    local first, last = (cumulative + run[1]) % SEQUENCES, (cumulative + run[2]) % SEQUENCES
    tree:add(fields.sack_first, bitmap, first)
    tree:add(fields.sack_last, bitmap, last)
    summary = summary .. string.format(" SACK=%.0f-%.0f", first, last)
  end
  return summary
end

local function dissect_headers(packet, tree)
  local opcode, header = packet(0, 1):uint(), packet(BTH_SIZE, HEADER_SIZE):tvb()
  local summary, flags = opcodes[opcode] or "Reserved", header(16, 1):uint()
  tree:add(fields.opcode, packet(0, 1))
  if opcode <= SRD then
    tree:add(fields.destination, packet(5, 3))
    tree:add(fields.psn, packet(9, 3))
  end
  if opcode == SRD then
    tree:add(fields.srd_kind, packet(8, 1))
    summary = summary .. " " .. (srd_kinds[packet(8, 1):uint()] or "Reserved")
  end
  tree:add(fields.channel, header(0, 2))
  tree:add(fields.epoch, header(4, 4))
  if opcode == 0xff then return summary end

  if opcode <= 0xfc then
    tree:add(fields.sequence, header(8, 4))
    tree:add(fields.order, header(2, 2))
    summary = summary .. " Seq=" .. header(8, 4):uint() .. (flags % 2 == 1 and " [resend]" or "")
  elseif opcode ~= SACK or flags % 4 >= 2 then
    tree:add(fields.probe, header(8, 4))
  end
  tree:add(fields.cumulative, header(12, 4))
  tree:add(fields.resend, header(16, 1))
  tree:add(fields.answers_probe, header(16, 1))
  tree:add(fields.source, header(17, 3))
  tree:add(fields.needless, header(20, 1))
  tree:add(fields.delay, header(21, 3), 64 * header(21, 3):uint())
  return summary .. " Ack=" .. header(12, 4):uint()
end

local ports = DissectorTable.get("udp.port")
local standard = ports:get_dissector(ROCE_PORT)

function spindrift.dissector(payload, info, root)
  if payload:len() == 0 or payload(0, 1):uint() < RC then return standard:call(payload, info, root) end
  info.cols.protocol = "Spindrift"
  local tree = root:add(spindrift, payload())
  -- A marker and a shim, which gives the length of the rest in words.
  local start = payload:len() >= 12 and payload(0, 1):uint() == TELEMETRY and 12 + 4 * payload(9, 1):uint() or 0
  local body_start = start + BTH_SIZE + HEADER_SIZE
  if payload:len() < body_start then
    info.cols.info = "[cut short]"
    return payload:len()
  end
  if start > 0 then tree:add(fields.telemetry, payload(0, start)) end
  local packet = payload(start):tvb()
  local summary = dissect_headers(packet, tree)
  local body_end = math.min(payload:len(), payload:reported_len() - ICRC_SIZE)
  if body_end > body_start then
    local body = payload(body_start, body_end - body_start)
    if packet(0, 1):uint() == SACK then
      summary = summary .. dissect_sack(body:tvb(), packet(BTH_SIZE + 12, 4):uint(), tree)
    else
      tree:add(fields.body, body)
    end
  end
  if payload:len() == body_end + ICRC_SIZE then tree:add(fields.icrc, payload(body_end, ICRC_SIZE)) end
  info.cols.info = summary
  return payload:len()
end

ports:add(ROCE_PORT, spindrift)
