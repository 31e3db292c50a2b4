// One process, so that the tests share one browser.

require("./access.js");
require("./links.js");
require("./messages.js");
require("./topology.js");
require("./untrusted.js");
require("./values.js");
require("./watching.js");
