// The console's entry: it signs the user in, finds the Repository that the address names, and hands over to the shell.

import { addressOf, useAddress } from "./address.js";
import { call, session } from "./api.js";
import { Alone, Loaded } from "./components/layout.js";
import { Shell } from "./components/shell.js";
import { Notice } from "./components/text.js";
import { usePoll } from "./poll.js";
import { html, render, useEffect, useLayoutEffect, useState } from "./preact.js";
import { applyTheme } from "./theme.js";
import { SignIn, SignOut } from "./views/sign-in.js";

/** Repositories come and go seldom. */
const POLL_MILLISECONDS = 15000;

function App() {
  const [needsToken, setNeedsToken] = useState(false);
  useLayoutEffect(() => session.addEventListener("unauthorized", () => setNeedsToken(true)), []);
  // Signing in leaves the address alone, so it leads on to the view that was asked for.
  return needsToken ? html`<${SignIn} onDone=${() => setNeedsToken(false)} />` : html`<${Console} />`;
}

function Console() {
  const address = useAddress();
  /** @type {import("./poll.js").Polled<{metadata: import("./types.js").Metadata}[]>} */
  const listed = usePoll(() => call("repositories"), [], POLL_MILLISECONDS);
  const repositories = listed.data?.map((it) => it.metadata) ?? [];
  const first = repositories.find((it) => [it.namespace, ""].includes(address.namespace));
  useEffect(() => {
    if (!address.repository && first) location.replace(addressOf([first.namespace, first.name]));
  });

  if (address.repository) return html`<${Shell} key=${address.namespace} address=${address} repositories=${repositories} />`;
  const draw = () => !first && html`
    <${Notice} tone="idle">There is no Repository that you may list.<//>
    <div class="row"><${SignOut} /></div>`;
  return html`<${Alone}><${Loaded} from=${listed} draw=${draw} /><//>`;
}

applyTheme();
render(html`<${App} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
