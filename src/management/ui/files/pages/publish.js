// Publishing a message by hand.

import { href } from "../core/address.js";
import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, literal } from "../core/format.js";
import { openForm } from "../parts/dialog.js";
import { checkbox, input, row, textArea } from "../parts/fields.js";
import { exchangeInUrl, exchangeTitle } from "../parts/names.js";
import { pairsField, readPairs } from "../parts/pairs.js";
import { banner } from "../parts/widgets.js";

const PROPERTIES = {
  content_type: "application/json",
  content_encoding: "",
  message_id: "",
  correlation_id: "",
  reply_to: "",
  expiration: "60000",
  priority: 1,
  timestamp: 0,
  type: "",
  app_id: "",
};

/** The broker would ignore any other without a word. @param {FormData} form */
function readProperties(form) {
  const properties = readPairs(form, "properties");
  const known = [...Object.keys(PROPERTIES), "user_id", "cluster_id"];
  const unknown = Object.keys(properties).find((name) => !known.includes(name));
  if (unknown) throw new Error(`“${unknown}” is not a property. Did you mean it as a header?`);
  return properties;
}

/** @param {string} vhost @param {string} exchange @param {string} [queue] To that queue alone. */
export function openPublish(vhost, exchange, queue) {
  let sent = 0;
  openForm(`Publish to “${queue ?? exchangeTitle(exchange)}”`, {
    action: "Publish",
    repeats: true,
    body: () => [
      queue === undefined && input("Routing key", "key"),
      textArea("Body", "body"),
      row(
        checkbox("Persistent", "persistent", true),
        checkbox("The body is in Base64", "base64", false),
      ),
      pairsField("Headers", "headers"),
      pairsField("Properties", "properties", {}, PROPERTIES),
    ],
    async run(form) {
      const [key, headers] = [queue ?? form.text("key"), readPairs(form, "headers")];
      const hasHeaders = Object.keys(headers).length > 0;
      const { routed } = await post(["exchanges", vhost, exchange, "publish"], {
        routing_key: key,
        properties: {
          ...readProperties(form),
          ...(hasHeaders && { headers }),
          delivery_mode: form.has("persistent") ? 2 : 1,
        },
        payload: form.text("body"),
        payload_encoding: form.has("base64") ? "base64" : "string",
      });
      if (routed) return banner("good", `Published ${counted(++sent, "message")}.`);
      const test = href(["tester"], {
        vhost,
        exchange: exchangeInUrl(exchange),
        key,
        headers: literal(headers),
      });
      return banner(
        "warn",
        "It reached no queue, and was dropped.",
        h("a", { href: test }, "See why"),
      );
    },
  });
}
