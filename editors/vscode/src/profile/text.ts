// Keeps a profile's words plain where VS Code would read more into them.

export const oneLine = (text: string): string => text.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, "\ufffd");

/** In a notification, VS Code takes `[words](command:name)` for a link. */
export const withoutLinks = (text: string): string => text.replaceAll("](", "] (");
