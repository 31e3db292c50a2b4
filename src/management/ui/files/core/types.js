// The parts of the API's answers that the UI reads. Only the type checker loads this file.

/** @typedef {Record<string, unknown>} Table */
/** @typedef {{ vhost: string, name: string }} Named */
/** @template T @typedef {{ items: T[], page: number, page_count: number, total_count: number, filtered_count: number }} Page */

/** @typedef {{ messages: number, messages_ready: number, messages_unacknowledged: number }} Depth */
/** @typedef {{ message_stats: Record<string, number> }} Traffic */
/** @typedef {{ arguments: Table, policy?: string, operator_policy?: string, effective_policy_definition?: Table }} Settings */

/**
 * @typedef {Traffic & {
 *   cluster_name: string, shardmq_version: string, queue_totals: Depth,
 *   object_totals: Record<string, number>, exchange_types: { name: string }[],
 *   listeners?: { protocol: string, ip_address: string, port: number }[],
 * }} Overview
 */

/**
 * @typedef {{
 *   uptime: number, mem_used: number, mem_resident: number, mem_limit: number, mem_alarm: boolean,
 *   disk_free: number, disk_free_limit: number, disk_free_alarm: boolean,
 *   fd_used: number, fd_total: number, db_dir: string,
 * }} BrokerNode
 */

/** @typedef {{ count: number, sum: number, p50: number, p99: number }} Latency */
/**
 * @typedef {{
 *   id: number, busy_fraction: number, latency_seconds: Record<string, Latency>,
 *   connections: number, queues: number, messages_ready: number,
 * }} Shard
 */

/**
 * @typedef {Named & Depth & Traffic & Settings & {
 *   type: string, durable: boolean, auto_delete: boolean, exclusive: boolean, shard: number,
 *   consumers: number, message_bytes: number, consumer_details: Consumer[],
 *   first_offset: number, committed_offset: number, stored_bytes: number,
 * }} Queue
 */

/**
 * @typedef {Named & Traffic & Settings & {
 *   type: string, durable: boolean, auto_delete: boolean, internal: boolean, messages_delayed?: number,
 * }} Exchange
 */

/**
 * @typedef {{
 *   vhost: string, source: string, destination: string, destination_type: "queue" | "exchange",
 *   routing_key: string, arguments: Table, properties_key: string,
 * }} Binding
 */

/**
 * @typedef {Named & {
 *   user: string, user_provided_name?: unknown, state: string, protocol: string, shard: number,
 *   channels: number, connected_at: number, client_properties: Table, auth_mechanism: string,
 *   auth_backend: string,
 *   timeout: number, frame_max: number, channel_max: number, recv_oct: number, send_oct: number,
 *   ssl: boolean, ssl_protocol?: string, ssl_cipher?: string, peer_cert_subject?: string,
 * }} Connection
 */

/**
 * @typedef {Named & Traffic & {
 *   user: string, state: string, confirm: boolean, transactional: boolean, prefetch_count: number,
 *   global_prefetch_count: number, consumer_count: number, messages_unacknowledged: number,
 *   messages_unconfirmed: number, messages_uncommitted: number,
 *   connection_details: { name: string }, consumer_details: Consumer[],
 * }} Channel
 */

/**
 * @typedef {{
 *   consumer_tag: string, queue: Named, arguments: Table, ack_required: boolean, exclusive: boolean,
 *   prefetch_count: number, active: boolean, consumer_timeout: number,
 *   channel_details: { name: string, connection_name: string, user: string },
 * }} Consumer
 */

/**
 * @typedef {{
 *   exchange: string, routing_key: string, redelivered: boolean, payload: string,
 *   payload_bytes: number, properties: Table & { headers?: Table },
 * }} Message
 */

/** @typedef {{ name: string, tags: string[], password_hash: string, hashing_algorithm: string, limits: Table }} User */
/** @typedef {Depth & Traffic & { name: string, description: string, tags: string[], default_queue_type: string }} Vhost */
/** @typedef {{ user: string, vhost: string, exchange?: string, configure?: string, write: string, read: string }} Permission */
/** @typedef {Named & { pattern: string, "apply-to": string, priority: number, definition: Table }} Policy */

/** @typedef {{ vhost: string, forwarded: number, pending: number, failures: number, last_error: string | null }} Link */
/**
 * @typedef {Link & {
 *   name: string, state: string, src_uri: string, src_queue?: string, src_exchange?: string,
 *   dest_uri: string, dest_queue?: string, dest_exchange?: string,
 * }} Shovel
 */
/**
 * @typedef {Link & {
 *   id: string, node: string, type: string, status: string, upstream: string, uri: string,
 *   queue?: string, exchange?: string,
 * }} FederationLink
 */

export {};
