// feedmill starts this file. The function is in another, so that a test can import it.

import { serve } from "./feedmill.mjs";
import { handle } from "./orders.mjs";

await serve(handle);
