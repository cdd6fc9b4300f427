export type Outcome = {
    verdict: "done" | "retry" | "reject" | "unavailable" | "skipped";
    reason?: string;
    after?: number;
    results: unknown[];
};
/**
 * @typedef {object} Outcome What became of one unit in a test.
 * @property {"done" | "retry" | "reject" | "unavailable" | "skipped"} verdict
 * @property {string} [reason]
 * @property {number} [after]
 * @property {unknown[]} results
 */
/** One message. A field that the feed does not have is undefined. */
export declare class Unit {
    /** @type {number} */
    index: number;
    /** @type {string | undefined} */
    id: string | undefined;
    /**
     * Text, or the JSON value under `body = "json"`. Undefined if the body is in `body_base64`.
     * @type {any}
     */
    body: any;
    /** @type {string | undefined} */
    body_base64: string | undefined;
    /** @type {Record<string, any>} */
    headers: Record<string, any>;
    /** @type {string | undefined} */
    key: string | undefined;
    /** @type {number} */
    attempt: number;
    /** @type {number | undefined} */
    deliveries: number | undefined;
    /** @type {number | undefined} */
    partition: number | undefined;
    /** @type {number | undefined} */
    offset: number | undefined;
    /** @type {string | undefined} */
    timestamp: string | undefined;
    /**
     * Makes a unit for a test, such as `new Unit("text", { key: "eu", attempt: 2 })`.
     * @param {unknown} body
     * @param {Partial<Omit<Unit, "body" | "data">>} [fields]
     */
    constructor(body: unknown, fields?: Partial<Omit<Unit, "body" | "data">>);
    /**
     * The body as bytes.
     * @returns {Buffer}
     */
    get data(): Buffer;
}
/** This unit can never work, so it is dead-lettered at once. */
export declare class Reject extends Error {
    name: string;
}
/** Try this unit again. Any other error means the same, but cannot say when. */
export declare class Retry extends Error {
    /** @type {number | undefined} */
    after: number | undefined;
    name: string;
    /**
     * @param {string} [reason]
     * @param {{ after?: number, cause?: unknown }} [options] `after` is the seconds to wait.
     */
    constructor(reason?: string, options?: {
        after?: number;
        cause?: unknown;
    });
}
/** No unit could work now, so feedmill pauses, and counts no attempt. */
export declare class Unavailable extends Error {
    /** @type {number | undefined} */
    after: number | undefined;
    name: string;
    /**
     * @param {string} [reason]
     * @param {{ after?: number, cause?: unknown }} [options] `after` is the seconds to wait.
     */
    constructor(reason?: string, options?: {
        after?: number;
        cause?: unknown;
    });
}
/** A result with a key or headers of its own. */
export declare class Result {
    /** @type {unknown} */
    body: unknown;
    /** @type {string | undefined} */
    key: string | undefined;
    /** @type {Record<string, unknown> | undefined} */
    headers: Record<string, unknown> | undefined;
    /**
     * @param {unknown} body
     * @param {{ key?: string, headers?: Record<string, unknown> }} [options]
     */
    constructor(body: unknown, { key, headers }?: {
        key?: string;
        headers?: Record<string, unknown>;
    });
}
/**
 * Calls `handle(unit)` for each unit in turn, until feedmill stops. It may be async.
 * What it returns, or each value that it yields, is a result. An error fails that unit alone.
 * @param {(unit: Unit) => unknown} handle
 * @returns {Promise<void>}
 */
export declare function serve(handle: (unit: Unit) => unknown): Promise<void>;
/**
 * Calls `handle(units)` for each batch, until feedmill stops. It may be async.
 * It returns nothing, or an array with an entry for each unit: undefined, a result, or an Error that
 * fails that unit. An error that it throws fails the batch.
 * @param {(units: Unit[]) => unknown} handle
 * @returns {Promise<void>}
 */
export declare function serveBatch(handle: (units: Unit[]) => unknown): Promise<void>;
/**
 * Runs one batch of units or bodies as `serve` would, and gives the outcome of each.
 * @param {(unit: Unit) => unknown} handle
 * @param {unknown[]} units
 * @param {{ orderBy?: (unit: Unit) => unknown }} [options]
 * @returns {Promise<Outcome[]>}
 */
export declare function test(handle: (unit: Unit) => unknown, units: unknown[], { orderBy }?: {
    orderBy?: (unit: Unit) => unknown;
}): Promise<Outcome[]>;
/**
 * Runs one batch of units or bodies as `serveBatch` would, and gives the outcome of each.
 * @param {(units: Unit[]) => unknown} handle
 * @param {unknown[]} units
 * @param {{ orderBy?: (unit: Unit) => unknown }} [options]
 * @returns {Promise<Outcome[]>}
 */
export declare function testBatch(handle: (units: Unit[]) => unknown, units: unknown[], { orderBy }?: {
    orderBy?: (unit: Unit) => unknown;
}): Promise<Outcome[]>;
export { serveBatch as serve_batch };
declare const _default: {
    serve: typeof serve;
    serveBatch: typeof serveBatch;
    serve_batch: typeof serveBatch;
    test: typeof test;
    testBatch: typeof testBatch;
    Unit: typeof Unit;
    Result: typeof Result;
    Reject: typeof Reject;
    Retry: typeof Retry;
    Unavailable: typeof Unavailable;
};
export default _default;
