// What the console reads of the HTTP API's answers. This file is checked, and not served.

export type Table = Record<string, unknown>;

export interface Rate {
  rate: number;
}

export interface MessageStats {
  publish_details?: Rate;
  publish_in_details?: Rate;
  deliver_get_details?: Rate;
  ack_details?: Rate;
}

export interface Sample {
  at: number;
  publish: number;
  deliver: number;
  ack: number;
  ready: number;
  unacked: number;
}

/** Counts by reason. */
export interface Discards {
  messages_dropped?: Record<string, number>;
  messages_dead_lettered?: Record<string, number>;
}

export interface Overview {
  object_totals: Record<"connections" | "channels" | "exchanges" | "queues" | "consumers", number>;
  queue_totals: { messages_ready?: number; messages_unacknowledged?: number };
  leveret: Discards & {
    version: string;
    uptime_ms: number;
    memory_bytes: number;
    memory_limit_bytes: number;
    disk_free_bytes: number | null;
    disk_free_limit_bytes: number | null;
    blocked: { resource: "memory" | "disk"; reason: string } | null;
    draining: boolean;
    in_memory: boolean;
    /** Null unless it has a listener for MQTT, a session or a retained message. */
    mqtt: { connections: number } | null;
    history: Sample[];
  };
}

/** What exchanges and queues have in common. */
export interface Resource extends Discards {
  vhost: string;
  name: string;
  type: string;
  durable: boolean;
  auto_delete: boolean;
  arguments: Table;
  policy?: string | null;
  operator_policy?: string | null;
  effective_policy_definition?: Table;
  message_stats?: MessageStats;
  /** Only if it drops duplicates. */
  deduplication_keys?: number;
}

export interface Exchange extends Resource {
  internal: boolean;
  messages_delayed?: number;
}

/** What is in force, by arguments and policies together. Times are in milliseconds. */
interface Terms extends Record<"message_ttl" | "expires" | "max_age", number | null> {
  max_length: number | null;
  max_length_bytes: number | null;
  dead_letter_exchange: string | null;
  at_least_once: boolean;
}

export interface Queue extends Resource {
  state: "running" | "paused";
  full: boolean;
  exclusive: boolean;
  owner_pid_details?: Named & { name: string };
  terms: Terms;
  consumers: number;
  messages: number;
  messages_ready: number;
  /** All that are not ready, and of those, the ones that a client holds. */
  messages_unacknowledged: number;
  messages_awaiting_ack: number;
  messages_in_back_off?: number;
  messages_dlx?: number;
  message_bytes_ready?: number;
  /** These three are a stream's. */
  first_offset?: number;
  next_offset?: number;
  stored_offsets?: number;
  consumer_details?: Consumer[];
}

export interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
  properties_key: string;
}

/** How a channel or a consumer refers to its connection. */
interface Named {
  /** What the program calls the connection. */
  user_provided_name?: string | null;
}

export interface Connection extends Named {
  name: string;
  vhost: string;
  user: string;
  state: string;
  protocol: string;
  /** Only MQTT has one. */
  client_id?: string;
  websocket: boolean;
  ssl: boolean;
  ssl_protocol?: string | null;
  auth_mechanism: string;
  channels: number;
  channel_max: number;
  frame_max: number;
  timeout: number;
  connected_at: number;
  recv_oct: number;
  send_oct: number;
  client_properties: Table;
}

export interface MqttSession {
  vhost: string;
  client_id: string;
  user: string;
  connected: boolean;
  connection: string | null;
  /** For how long it outlasts its connection, unless for ever. */
  expiry_s: number | null;
  expires_in_ms: number | null;
  queue: string | null;
  subscriptions: { filter: string; qos: number }[];
  ready_messages: number;
  unacked_messages: number;
  /** Its topic. */
  will: string | null;
}

export interface Channel {
  /** Of an MQTT client, whose one channel only the API has. */
  client_id?: string;
  name: string;
  number: number;
  vhost: string;
  user: string;
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  prefetch_count: number;
  global_prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  connection_details: Named & { name: string };
  message_stats?: MessageStats;
  consumer_details?: Consumer[];
}

export interface Consumer {
  consumer_tag: string;
  queue: { vhost: string; name: string };
  channel_details: Named & {
    name: string;
    number: number;
    user: string;
    connection_name: string;
    global_prefetch_count?: number;
    /** Of an MQTT client, whose one channel only the API has. */
    client_id?: string;
  };
  ack_required: boolean;
  exclusive: boolean;
  active: boolean;
  prefetch_count: number;
  /** In a stream, the next message that it gets, and how many follow from there. */
  offset?: number;
  offset_lag?: number;
}

/** A setting has this when it is read with `?etag=true`. */
interface Tagged {
  etag?: string;
}

export interface Vhost extends Tagged {
  name: string;
  description?: string;
  tags?: string[];
  default_queue_type?: string;
  protected_from_deletion?: boolean;
  lavinmq_rules?: boolean;
  tracing?: boolean;
  messages?: number;
  messages_ready?: number;
}

export interface User extends Tagged {
  name: string;
  tags: string[];
  password_hash?: string;
  hashing_algorithm?: string;
  /** Of the user who has logged in. It is false for the bearer of a token. */
  is_internal_user?: boolean;
}

/** One with an `exchange` is a topic permission, and has no `configure`. */
export interface Permission extends Tagged {
  user: string;
  vhost: string;
  exchange?: string;
  configure?: string;
  write: string;
  read: string;
}

export interface Policy extends Tagged {
  vhost: string;
  name: string;
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
}

export interface PolicyPreview {
  messages_over_limit: number;
  remarks: { warning: boolean; sentence: string }[];
}

export interface LinkEnd {
  /** Without a login. */
  uri: string;
  local: boolean;
  vhost: string;
  queue: string | null;
  exchange: string | null;
  routing_key: string | null;
}

/** A shovel, or what an upstream does for one federated exchange or queue, its `resource`. */
export interface Link {
  vhost: string;
  type: "shovel" | "exchange" | "queue";
  name: string;
  resource: string | null;
  component: string;
  parameter: string;
  state: "starting" | "running" | "blocked" | "down" | "paused";
  reason: string | null;
  retry_in_ms: number | null;
  last_error: { at: number; text: string } | null;
  author: string | null;
  source: LinkEnd;
  destination: LinkEnd;
  moved: number;
  moved_details: Rate;
  in_flight: number;
  looped: number;
  backlog: number | null;
  remaining: number | null;
}

/** The definition of a shovel or an upstream, with its passwords masked. */
export interface LinkParameter {
  component: string;
  vhost: string;
  name: string;
  value: Table;
  paused: boolean;
  author: string | null;
}

/** A value in the exact form that plain JSON cannot hold. */
export type Typed =
  | { type: "table"; value: ExactTable }
  | { type: "bytes" | "string"; base64: string }
  | { type: `${"i" | "u" | "f"}${number}` | "decimal" | "timestamp"; value: string };

export type ExactTable = Table | [key: string | Typed, value: unknown][];

export type State = "ready" | "expired" | "unacked" | "back_off" | "held" | "delayed";

export interface Death {
  queue: string;
  reason: string;
}

/** In the exact form. */
export interface Message {
  id: string;
  state: State;
  death: Death | null;
  exchange: string;
  routing_key: string | Typed;
  redelivered: boolean;
  properties: Table & { headers?: ExactTable };
  payload: string;
  payload_encoding: string;
  payload_bytes: number;
  due_in_ms?: number;
  held?: string;
  /** These two are those of a message in a stream. */
  offset?: number;
  arrived_at?: number;
}

export interface Filter {
  text?: string;
  body?: string;
  ignore_case?: boolean;
  routing_key?: string;
  properties?: Record<string, string | null>;
  headers?: Record<string, string | null>;
  died_in?: string;
  died_of?: string;
  states?: string[];
}

export interface Selection {
  filter?: Filter;
  ids?: string[];
  within?: string;
}

export interface Group {
  death: Death | null;
  state: State;
  count: number;
  bytes: number;
}

/** The answer to one request of a search. */
export interface Slice {
  messages: Message[];
  groups: Group[];
  seen: number;
  total: number;
  all: string;
  next: string | null;
}

export interface Obstacle {
  cause:
    | "gone"
    | "unacked"
    | "expired"
    | "not_dead"
    | "target_full"
    | "target_missing"
    | "source_deleted"
    | "disk_full";
  queue?: string;
}

export interface Removed {
  moved?: number;
  deleted?: number;
  targets: { queue: string; count: number }[];
  skipped: (Obstacle & { count: number })[];
  stopped_by: Obstacle | null;
  next: string | null;
}

export interface Published {
  routed: boolean;
  queues: { name: string; outcome: string }[];
  sentence: string;
}

export interface DeadLetterSource {
  queue: string;
  exchange: string;
  is_only_route: boolean;
  at_least_once: boolean;
}

/** It happened either at an exchange or at a queue. */
export interface Step {
  at: number;
  event: string;
  sentence: string;
  message_id: string | null;
  correlation_id: string | null;
  exchange?: string;
  queue?: string;
  position: string | null;
  no_ack?: boolean;
  route?: { queue_count: number };
}

export interface Life {
  tracing: boolean;
  since: number;
  cut: boolean;
  steps: Step[];
}

export interface Client {
  connection: string | null;
  peer: string;
  user: string;
  name: string;
  channel: number;
}

export interface Diagnosis {
  code: string;
  sentence: string;
  /** Of a full queue, in messages a second. */
  loss_rate?: number | null;
  oldest_unacked: { age_ms: number; consumer_tag: string | null; client: Client } | null;
}

export interface Trace {
  queues: string[];
  full_queues: { queue: string; overflow: string; sentence: string }[];
  internal: boolean;
  bindings: Binding[];
  alternates: { exchange: string; alternate: string }[];
  delayed_in: string | null;
}

export type Incident = {
  at: number;
  first_at: number;
  count: number;
  vhost: string;
  client: Client | null;
} & (
  | {
      kind: "unroutable";
      exchange: string;
      routing_key: string;
      returned: boolean;
      protocol?: "http";
      /** In the exact form, or null if they were not kept. */
      headers: Table | null;
    }
  | {
      kind: "dropped";
      reason: string;
      queue: string;
      delayed: boolean;
      exchange: string | null;
      routing_key: string | null;
    }
  | { kind: "channel_error"; code: number; text: string }
);

/** What the broker does by itself has no `user` and no `from`. */
export interface AuditEntry {
  at: number;
  user: string | null;
  from: string | null;
  action: string;
  details: Table;
}

export interface Member {
  name: string;
  role: "leader" | "follower" | "learner";
  up: boolean;
  caught_up: boolean;
  lag_entries: number | null;
}

/** What the node of this `name` knows. */
export interface Cluster {
  name: string;
  leader: string | null;
  term: number;
  unavailable: string | null;
  members: Member[];
}

/** The endpoints are null until the issuer has answered the broker. */
export type LoginMethods =
  | { oauth_enabled: false }
  | {
      oauth_enabled: true;
      oauth_client_id: string;
      oauth_scopes: string;
      oauth_parameters: Record<string, string>;
      oauth_authorization_endpoint: string | null;
      oauth_token_endpoint: string | null;
    };

export interface Paged<T> {
  items: T[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
}
