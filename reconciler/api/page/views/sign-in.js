// The token is kept in `sessionStorage`, so it lasts as long as the tab and is never part of an address.

import { ApiError, call, hasOwnToken, session } from "../api.js";
import { fieldsOf } from "../components/action.js";
import { Icon } from "../components/icon.js";
import { Alone, Heading } from "../components/layout.js";
import { Notice } from "../components/text.js";
import { html, useState } from "../preact.js";

const EXPIRED = "Your token has expired, or was revoked. Sign in again to go on where you were.";

/** @param {{onDone: () => void}} props */
export function SignIn({ onDone }) {
  const [problem, setProblem] = useState(hasOwnToken() ? EXPIRED : "");

  /** @param {Event & {currentTarget: HTMLFormElement}} event */
  async function submit(event) {
    event.preventDefault();
    sessionStorage.setItem("token", fieldsOf(event.currentTarget).token.trim());
    try {
      await call("user");
      onDone();
    } catch (error) {
      sessionStorage.removeItem("token");
      const isRefused = error instanceof ApiError && error.status === 401;
      setProblem(isRefused ? "The cluster does not accept this token." : /** @type {Error} */ (error).message);
    }
  }

  return html`<${Alone}>
    <${Heading} title="Sign in" about="You get the rights that your token has in the cluster." />
    ${problem && html`<${Notice}>${problem}<//>`}
    <form class="stack" onSubmit=${submit}>
      <label class="field"><span>A Kubernetes token</span><input name="token" type="password" autocomplete="off" required autofocus /></label>
      <button class="primary">Sign in</button>
    </form>
    <p class="detail">From a laptop, this opens the console with no token to copy:<code>meitner console</code></p>
  <//>`;
}

/** @param {{isSmall?: boolean}} props */
export function SignOut({ isSmall }) {
  if (!hasOwnToken()) return null;
  const signOut = () => {
    sessionStorage.removeItem("token");
    session.dispatchEvent(new Event("unauthorized"));
  };
  if (!isSmall) return html`<button onClick=${signOut}>Sign out</button>`;
  return html`<button class="plain" aria-label="Sign out" title="Sign out" onClick=${signOut}><${Icon} name="leave" /></button>`;
}
